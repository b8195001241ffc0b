"""Fills of a convolution's source and weights that are hard on rounding, and the exact result to judge it by."""

import itertools

import numpy as np


def _normal(rng, shape):
    return rng.standard_normal(shape)


def _size(rng):
    return 10 ** rng.uniform(0.5, 10)


def _along(rng, shape, axes, draw):
    """Values that vary along some axes only."""
    return np.broadcast_to(draw(rng, [n if axis in axes else 1 for axis, n in enumerate(shape)]), shape)


def _spatial(shape):
    return range(2, len(shape))


def _sparse(share):
    return lambda rng, shape: rng.random(shape) < share


def _spread(decades):
    return lambda rng, shape: 10 ** rng.uniform(-decades, decades, shape)


def _outliers(rng, shape):
    return _normal(rng, shape) * np.where(rng.random(shape) < 3e-4, 10 ** rng.uniform(1, 9, shape), 1)


def _with(base, value, axes):
    def fill(rng, shape):
        places = _along(rng, shape, axes(shape), _sparse(0.01 if len(axes(shape)) < len(shape) else 5e-4))
        return np.where(places, value(rng) if callable(value) else value, base(rng, shape))

    return fill


def _ones(rng, shape):
    return np.full(shape, rng.uniform(0.1, 1))


def _every(shape):
    return range(len(shape))


def _halves(rng, shape):
    """The second half of the channels cancels the first."""
    half = rng.choice([_normal, _ones])(rng, shape)[:, : (shape[1] + 1) // 2]
    return np.concatenate([half, -half], 1)[:, : shape[1]]


def _there_and_back(fill):
    """A sum over the channels rises through the first quarter of them, and then returns."""
    return lambda rng, shape: fill(rng, shape) * np.where(np.indices(shape)[1] < shape[1] // 4, 3, -1)


def _one_tap(rng, shape):
    taps = np.prod(shape[2:])
    chosen = rng.integers(taps, size=(shape[0], 1, 1)) == np.arange(taps)
    return chosen.reshape(shape[0], 1, *shape[2:]) * rng.choice([_normal, _ones])(rng, shape)


def _without_mean(axes):
    def fill(rng, shape):
        values = _normal(rng, shape)
        return values - values.mean(tuple(axes(shape)), keepdims=True)

    return fill


_BOTH = {
    "normal": _normal,
    "constant": _ones,
    "positive": lambda rng, shape: rng.random(shape),
    "outliers": _outliers,
    "wide": lambda rng, shape: _normal(rng, shape) * _spread(rng.uniform(1, 6))(rng, shape),
    "sparse": lambda rng, shape: _normal(rng, shape) * _sparse(10 ** rng.uniform(-2.5, -0.5))(rng, shape),
    "mask": lambda rng, shape: _sparse(10 ** rng.uniform(-3, -1))(rng, shape),
    "channel scales": lambda rng, shape: _normal(rng, shape) * _along(rng, shape, [1], _spread(4)),
    "pixel scales": lambda rng, shape: _normal(rng, shape) * _along(rng, shape, _spatial(shape), _spread(2)),
    "equal channels": lambda rng, shape: _along(rng, shape, [0, *_spatial(shape)], _normal),
    "halves": _halves,
    "tiny": lambda rng, shape: _outliers(rng, shape) * 10 ** rng.uniform(-25, -10),
    "huge": lambda rng, shape: _normal(rng, shape) * 10 ** rng.uniform(10, 17),
    "NaN": _with(_normal, np.nan, _every),
    "infinities": _with(_normal, lambda rng: rng.choice([-np.inf, np.inf]), _every),
}
SOURCES = _BOTH | {
    "rectified": lambda rng, shape: np.maximum(_normal(rng, shape), 0),
    "offset": lambda rng, shape: _normal(rng, shape) + _size(rng),
    "no data": _with(_normal, lambda rng: -_size(rng), _spatial),
    "constant with no data": _with(_ones, lambda rng: -(10 ** rng.uniform(0.5, 4)), _spatial),
    "equal wide channels": lambda rng, shape: _along(rng, shape, _spatial(shape), _spread(rng.uniform(0.5, 2))),
    "channels that cancel": _there_and_back(lambda rng, shape: _along(rng, shape, _spatial(shape), _spread(1))),
    "dark regions": lambda rng, shape: _normal(rng, shape) * _along(rng, shape, [2], _sparse(0.3)),
    "one channel": lambda rng, shape: _spread(1.5)(rng, shape) * (np.indices(shape)[1] == rng.integers(shape[1])),
}
WEIGHTS = _BOTH | {
    "one tap": _one_tap,
    "constants that cancel": _there_and_back(_ones),
    "positives that cancel": _there_and_back(_BOTH["positive"]),
    "edge detectors": _without_mean(_spatial),
    "channel differences": _without_mean(lambda shape: [1]),
    "dead filters": lambda rng, shape: _normal(rng, shape) * _along(rng, shape, [0], _sparse(0.5)),
}


def draw(fill, rng, shape):
    return np.ascontiguousarray(fill(rng, shape), np.float32)


def exact_convolution(x, w, padding):
    """In f64, with a stride of 1. Taps in the padding are left out, so they make no NaN of infinite weights."""
    outputs = [n + 2 * padding - k + 1 for n, k in zip(x.shape[2:], w.shape[2:], strict=True)]
    y = np.zeros((x.shape[0], *outputs, w.shape[0]))
    x = np.moveaxis(x, 1, -1).astype(np.float64)
    for tap in itertools.product(*map(range, w.shape[2:])):
        spans = [
            (max(padding - t, 0), min(n + padding - t, m)) for t, n, m in zip(tap, x.shape[1:], outputs, strict=False)
        ]
        inputs = x[:, *(slice(a + t - padding, b + t - padding) for (a, b), t in zip(spans, tap, strict=True))]
        with np.errstate(invalid="ignore"):
            y[:, *itertools.starmap(slice, spans)] += inputs @ w[:, :, *tap].T.astype(np.float64)
    return np.moveaxis(y, -1, 1)


def worst_error(y, x, w, padding):
    """As a share of its window's sum of |x * w|. Errors among the subnormal numbers do not count."""
    exact, sizes = exact_convolution(x, w, padding), exact_convolution(abs(x), abs(w), padding)
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~is_finite], exact[~is_finite])
    errors = abs(y[is_finite] - exact[is_finite])
    return (errors / (sizes[is_finite] + 2.0**-118)).max(initial=0)
