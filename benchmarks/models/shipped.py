"""Models in the forms in which people ship them: with control flow, sizes from data, and ONNX Runtime's own ops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

Arrays: TypeAlias = dict[str, np.ndarray]

EXPORTS = Path(__file__).parents[2] / "build" / "models"
MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO, _WHISPER = "onnx-community/Kokoro-82M-v1.0-ONNX", "Xenova/whisper-tiny"

PIPER_TOLERANCE = 3e-4
"""Its layers magnify rounding 200 times. ONNX Runtime's audio and ours each lie up to 1e-4 from that of f64."""
LENGTH_TOLERANCES = {"kokoro": 0.0, "kokoro-int8": 0.1}
"""For audio whose samples no two runtimes share; see `kokoro`. In int8, the rounded durations differ too."""


class Shipped(NamedTuple):
    file: Callable[[], Path]
    inputs: Callable[..., Arrays]
    """From a generator and the numbers of a size."""
    sizes: Sequence[tuple[int, ...]]
    branches: Sequence[tuple[int, ...]] = ()
    """For a model that has several, a size for each. They come before the others."""


def downloaded(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _made(name: str) -> Path:
    if not (path := EXPORTS / f"{name}.onnx").exists():
        from benchmarks.models import recipes

        EXPORTS.mkdir(parents=True, exist_ok=True)
        if name == "yolo-head":
            recipes.yolo_head(path)
        elif name == "minilm-optimised":
            recipes.optimised_bert(downloaded(MINILM, "onnx/model.onnx"), path)
        elif name == "resnet18":
            recipes.resnet18(path)
        elif name == "resnet18-dynamic":
            recipes.quantized_dynamically(_made("resnet18"), path)
        else:
            samples = (_image(np.random.default_rng(seed), 224, 224) for seed in range(100, 108))
            recipes.quantized_statically(_made("resnet18"), path, samples)
    return path


def _image(generator: np.random.Generator, height: int, width: int) -> Arrays:
    return {"x": generator.standard_normal((1, 3, height, width), np.float32)}


def _feature_maps(generator: np.random.Generator, height: int, width: int) -> Arrays:
    from benchmarks.models.recipes import FEATURE_MAPS

    return {
        f"stride{stride}": generator.standard_normal((1, channels, height // stride, width // stride), np.float32)
        for stride, channels in FEATURE_MAPS.items()
    }


def sentence(generator: np.random.Generator, tokens: int) -> Arrays:
    ids = generator.integers(1000, 30_000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _piper_phonemes(generator: np.random.Generator, count: int) -> Arrays:
    """Piper puts a 0 after each phoneme, and marks the start with 1 and the end with 2. Both noises are at 0."""
    ids = np.zeros((1, 2 * count + 3), np.int64)
    ids[0, ::2] = [1, *generator.integers(14, 39, count), 2]
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}


def _kokoro_phonemes(generator: np.random.Generator, count: int) -> Arrays:
    """A seeded vector stands for the voice."""
    style = generator.standard_normal((1, 256), np.float32) / 30
    return {
        "input_ids": np.array([[0, *generator.integers(43, 69, count), 0]]),
        "style": style,
        "speed": np.float32([1]),
    }


def _spectrograms(generator: np.random.Generator, batch: int) -> Arrays:
    return {"input_features": generator.standard_normal((batch, 80, 3000), np.float32) / 2}


def _whisper_step(generator: np.random.Generator, past: int, new: int) -> Arrays:
    """With no past it is the prompt, which takes the other branch of the decoder's If."""
    floats = partial(generator.standard_normal, dtype=np.float32)
    lengths = {"decoder": past, "encoder": 1500 if past else 0}
    caches = {
        f"past_key_values.{layer}.{side}.{kind}": floats((1, 6, lengths[side], 64))
        for layer, side, kind in itertools.product(range(4), lengths, ("key", "value"))
    }
    ids, states = generator.integers(0, 50_000, (1, new)), floats((1, 1500, 384))
    return {"input_ids": ids, "encoder_hidden_states": states, **caches, "use_cache_branch": np.array([past > 0])}


def _sizes(*extents: Sequence[int]) -> list[tuple[int, ...]]:
    return list(itertools.product(*extents))


_IMAGES, _UTTERANCES = _sizes(range(160, 321), range(160, 321)), _sizes(range(10, 41, 3))
MODELS = {
    "piper": Shipped(partial(downloaded, *PIPER_VOICE), _piper_phonemes, _sizes(range(10, 81))),
    "kokoro": Shipped(partial(downloaded, _KOKORO, "onnx/model.onnx"), _kokoro_phonemes, _UTTERANCES),
    "kokoro-int8": Shipped(partial(downloaded, _KOKORO, "onnx/model_quantized.onnx"), _kokoro_phonemes, _UTTERANCES),
    "whisper-encoder": Shipped(
        partial(downloaded, _WHISPER, "onnx/encoder_model.onnx"), _spectrograms, _sizes(range(1, 5))
    ),
    "whisper-decoder": Shipped(
        partial(downloaded, _WHISPER, "onnx/decoder_model_merged.onnx"),
        _whisper_step,
        _sizes(range(4, 55), [1]) + _sizes([0], range(5, 10)),
        branches=[(3, 1), (0, 4)],
    ),
    "yolo-head": Shipped(partial(_made, "yolo-head"), _feature_maps, _sizes(range(320, 641, 32), range(320, 641, 32))),
    "minilm-optimised": Shipped(partial(_made, "minilm-optimised"), sentence, _sizes(range(8, 129))),
    "resnet18": Shipped(partial(_made, "resnet18"), _image, _IMAGES),
    "resnet18-qoperator": Shipped(partial(_made, "resnet18-qoperator"), _image, _IMAGES),
    "resnet18-dynamic": Shipped(partial(_made, "resnet18-dynamic"), _image, _IMAGES),
}


def sized_inputs(name: str, count: int) -> list[Arrays]:
    """Inputs of that many different sizes, or of all that there are, in a seeded order."""
    model, generator = MODELS[name], np.random.default_rng(0)
    sizes = [*model.branches, *generator.permutation(model.sizes).tolist()]
    return [model.inputs(generator, *size) for size in sizes[:count]]
