"""The networks: as PyTorch modules, as ONNX files, and with inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

EXPORTS = Path(__file__).parents[2] / "build" / "models"
FROM_TORCH = {
    "resnet50": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "mobilenetv2": None,
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
}
FROM_ONNX = {"minilm": "onnx/model.onnx", "minilm-int8": "onnx/model_quantized.onnx"}


def inputs(name: str, tokens: int = 128, seed: int = 0) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    if name in ("resnet50", "mobilenetv2", "vit"):
        return {"x": generator.standard_normal((1, 3, 224, 224), np.float32)}
    ids = generator.integers(1000, 30_000, (1, tokens))
    if name == "distilgpt2":
        return {"x": ids}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def module(name: str) -> Any:
    """From one tensor to the logits."""
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, network: torch.nn.Module) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.network(x, **({"use_cache": False} if name == "distilgpt2" else {})).logits

    transformers.logging.disable_progress_bar()
    if source := FROM_TORCH[name]:
        return Logits(getattr(transformers, source[0]).from_pretrained(source[1])).eval()
    torch.manual_seed(0)
    network = transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    )
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():  # With the statistics of one batch, activations neither vanish nor grow.
        network.train()(torch.randn(4, 3, 224, 224))
    return Logits(network).eval()


def onnx_file(name: str) -> Path:
    if name in FROM_ONNX:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", FROM_ONNX[name]))
    if not (path := EXPORTS / f"{name}.onnx").exists():
        import torch

        EXPORTS.mkdir(parents=True, exist_ok=True)
        example = (torch.from_numpy(inputs(name)["x"]),)
        torch.onnx.export(module(name), example, input_names=["x"], verbose=False).save(path, external_data=False)
    return path
