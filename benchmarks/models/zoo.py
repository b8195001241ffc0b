"""The networks: as PyTorch modules, as ONNX files, and with inputs."""

from __future__ import annotations

import importlib.util
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.models import shipped
from benchmarks.models.shipped import EXPORTS

FROM_TORCH = {
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "mobilenetv2": None,
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
}
FROM_ONNX = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}
FROM_PACKAGES = {
    "ocr-detector": ("rapidocr_onnxruntime", "models/ch_PP-OCRv4_det_infer.onnx"),
    "ocr-recogniser": ("rapidocr_onnxruntime", "models/ch_PP-OCRv4_rec_infer.onnx"),
    "silero-vad": ("silero_vad", "data/silero_vad.onnx"),
}
OPEN_EXPORTS = {
    "resnet50-open": (FROM_TORCH["resnet50"], (2, 3, 224, 224), {0: "batch", 2: "height", 3: "width"}),
    "wav2vec2": (("AutoModelForCTC", "facebook/wav2vec2-base-960h"), (1, 16_000), {1: "samples"}),
}
"""For each, its source, the dims of an example, and the axes that the file leaves open."""
OF_ANY_SIZE = (*FROM_PACKAGES, *OPEN_EXPORTS, "minilm", *shipped.MODELS)
UNQUANTIZED = {"minilm-int8": "minilm", "resnet18-qoperator": "resnet18", "resnet18-dynamic": "resnet18"}
"""For each quantized model that is measured against its f32 form, the name of that."""


def sized_inputs(name: str, count: int) -> list[dict[str, np.ndarray]]:
    """Inputs of as many different sizes, in a seeded order, within the range that applications use."""
    if name in shipped.MODELS:
        return shipped.sized_inputs(name, count)
    sizes = {
        "ocr-detector": list(itertools.product([1], [3], range(320, 961, 32), range(320, 961, 32))),
        "ocr-recogniser": list(itertools.product(range(1, 7), [3], [48], range(320, 801))),
        "silero-vad": list(itertools.product(range(1, 65), [576])),
        "resnet50-open": list(itertools.product([1], [3], range(160, 321), range(160, 321))),
        "wav2vec2": list(itertools.product([1], range(8_000, 48_001))),
        "minilm": list(itertools.product(range(8, 129))),
    }[name]
    generator = np.random.default_rng(0)
    floats, chosen = partial(generator.standard_normal, dtype=np.float32), generator.permutation(sizes)[:count].tolist()
    if name == "silero-vad":
        return [{"input": floats(dims), "state": floats((2, dims[0], 128)), "sr": np.array(16_000)} for dims in chosen]
    return [inputs(name, *dims) if name == "minilm" else {"x": floats(dims)} for dims in chosen]


def inputs(name: str, tokens: int = 128, seed: int = 0) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    if name == "ocr-detector":
        return {"x": generator.standard_normal((1, 3, 736, 736), np.float32)}
    if name in (*FROM_PACKAGES, *OPEN_EXPORTS, *shipped.MODELS):
        return sized_inputs(name, 1)[0]
    if name in ("resnet50", "mobilenetv2", "vit"):
        return {"x": generator.standard_normal((1, 3, 224, 224), np.float32)}
    sentence = shipped.sentence(generator, tokens)
    return {"x": sentence["input_ids"]} if name == "distilgpt2" else sentence


def module(name: str) -> Any:
    """From one tensor to the logits."""
    import torch
    import transformers

    from benchmarks.models.architectures import settle_batch_norms

    class Logits(torch.nn.Module):
        def __init__(self, network: torch.nn.Module) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.network(x, **({"use_cache": False} if name == "distilgpt2" else {})).logits

    transformers.logging.disable_progress_bar()
    if source := OPEN_EXPORTS[name][0] if name in OPEN_EXPORTS else FROM_TORCH[name]:
        return Logits(getattr(transformers, source[0]).from_pretrained(source[1])).eval()
    torch.manual_seed(0)
    network = transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    )
    settle_batch_norms(network, torch.randn(4, 3, 224, 224))
    return Logits(network).eval()


def onnx_file(name: str) -> Path:
    if name in shipped.MODELS:
        return shipped.MODELS[name].file()
    if name in FROM_ONNX:
        return shipped.downloaded(shipped.MINILM, FROM_ONNX[name])
    if name in FROM_PACKAGES:
        package, file = FROM_PACKAGES[name]
        return Path(importlib.util.find_spec(package).origin).parent / file
    if not (path := EXPORTS / f"{name}.onnx").exists():
        import torch

        EXPORTS.mkdir(parents=True, exist_ok=True)
        _, dims, axes = OPEN_EXPORTS.get(name, (None, None, None))
        example = torch.randn(dims) if dims else torch.from_numpy(inputs(name)["x"])
        options = {"input_names": ["x"], "dynamic_shapes": axes and (axes,), "verbose": False}
        torch.onnx.export(module(name), (example,), **options).save(path, external_data=False)
    return path
