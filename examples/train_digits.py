"""Trains a small CNN on scikit-learn's digits with nothing but primitives: python train_digits.py [ENGINE]

Every tensor stays on the engine. Each primitive is bound to its memories once, so a step is one list of launches.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import dnnl_runtime as dnnl
from dnnl_runtime import Memory, MemoryDesc

BATCH, EPOCHS, RATE = 40, 30, 0.1
TRAINING = {"prop_kind": "forward_training"}

engine = dnnl.Engine(sys.argv[1] if len(sys.argv) > 1 else "cpu")
stream, rng = dnnl.Stream(engine), np.random.default_rng(0)
forward, backward, updates = [], [], []
tape = []  # A function for each layer that builds its backward pass. They are called last layer first.


def add(launches, pd, **given):
    """Appends a primitive, with a new memory for each argument that is not given, and returns all its memories."""
    memories = {name: given.get(name) or Memory(desc, engine) for name, desc in pd.arguments.items()}
    launches += dnnl.Primitive(pd).bind(memories)
    return memories


def plain(name, x, **keywords):
    """Adds a layer without parameters, and returns its output."""
    pd = getattr(dnnl, f"{name}_forward")(engine, x.desc, **keywords, **TRAINING)
    saved = add(forward, pd, src=x)
    gradient = getattr(dnnl, f"{name}_backward")(engine, hint=pd)
    tape.append(lambda diff: add(backward, gradient, **saved, diff_dst=diff)["diff_src"])
    return saved["dst"]


def weighted(name, x, shape, **keywords):
    """Adds a layer with weights and a bias, and returns its output. The primitive chooses the weights' layout."""
    descs = {"weights": MemoryDesc(shape, "f32", "any"), "bias": MemoryDesc(shape[:1])}
    pd = getattr(dnnl, f"{name}_forward")(engine, x.desc, **descs, **keywords, **TRAINING)
    saved = add(forward, pd, src=x)
    saved["weights"].write(rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:])))
    saved["bias"].write(np.zeros(shape[:1]))
    is_first = not tape

    def go_back(diff):
        of_weights, of_data = (getattr(dnnl, f"{name}_backward_{part}") for part in ("weights", "data"))
        gradients = add(backward, of_weights(engine, hint=pd), **saved, diff_dst=diff)
        for parameter in descs:
            value, gradient = saved[parameter], gradients[f"diff_{parameter}"]
            descent = dnnl.sum(engine, [value.desc, gradient.desc], value.desc, scales=[1, -RATE])
            add(updates, descent, **{"srcs[0]": value, "srcs[1]": gradient}, dst=value)
        return None if is_first else add(backward, of_data(engine, hint=pd), **saved, diff_dst=diff)["diff_src"]

    tape.append(go_back)
    return saved["dst"]


images = x = Memory(MemoryDesc((BATCH, 1, 8, 8), "f32", "nhwc"), engine)
for shape in ((16, 1, 3, 3), (32, 16, 3, 3)):
    x = weighted("convolution", x, shape, padding=1)
    x = plain("pooling", plain("eltwise", x, algorithm="relu"), kernel=2, strides=2)
scores = plain("softmax", weighted("inner_product", x, (10, 32, 2, 2)), axis=1, algorithm="log")

# The loss is the mean of -score[label], so its gradient is -1 / BATCH at each label.
loss_gradient = diff = Memory(scores.desc, engine)
for go_back in reversed(tape):
    diff = go_back(diff)

digits = load_digits()
pixels, labels = digits.images[:, np.newaxis] / 16, digits.target
test, train = np.split(rng.permutation(len(labels))[: len(labels) // BATCH * BATCH].reshape(-1, BATCH), [9])
for _ in range(EPOCHS):
    for batch in rng.permutation(train.ravel()).reshape(train.shape):
        images.write(pixels[batch])
        loss_gradient.write(-np.eye(10)[labels[batch]] / BATCH)
        stream.submit(forward + backward + updates)

right = 0
for batch in test:
    images.write(pixels[batch])
    stream.submit(forward)
    right += np.sum(scores.numpy().argmax(1) == labels[batch])
print(f"{right / test.size:.1%} of {test.size} unseen digits are right on {engine}")
