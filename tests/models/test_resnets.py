"""The shipped ResNets, from a photo to logits, against PyTorch on the same pretrained weights."""

import functools
import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from dnnl_runtime.cli import main
from dnnl_runtime.plugin import registry

CONFIGS = Path(__file__).parents[2] / "configs"
CAT = files("skimage.data") / "chelsea.png"  # 451x300, by Stefan van der Walt, CC0.
DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}


def preprocessed_cat():
    photo = Image.open(CAT).resize((353, 235), Image.Resampling.BICUBIC).crop((64, 6, 288, 230))
    pixels = (np.asarray(photo) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.from_numpy(pixels).permute(2, 0, 1)[None]


@functools.cache
def torch_logits(network):
    stored = load_file(hf_hub_download(f"timm/{network}.a1_in1k", "model.safetensors"))
    weights = {name: tensor.double() for name, tensor in stored.items()}

    def conv_norm(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        vectors = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2), *vectors)

    def residual(x, block, stride):
        y = x
        for i, step in enumerate((stride, 1) if network == "resnet18" else (1, stride, 1), start=1):
            y = conv_norm(y.relu(), f"{block}.conv{i}", f"{block}.bn{i}", step)
        if f"{block}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return (x + y).relu()

    x = F.max_pool2d(conv_norm(preprocessed_cat(), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, depth in enumerate(DEPTHS[network], start=1):
        for block in range(depth):
            x = residual(x, f"layer{stage}.{block}", 2 if stage > 1 and not block else 1)
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


@pytest.fixture
def classify(tmp_path, capsys):
    def run(network, engine):
        output = tmp_path / "logits.npy"
        with pytest.raises(SystemExit) as exit:
            main(["run", f"{CONFIGS / network}.toml", str(CAT), f"--engine={engine}", f"--output={output}", "--json"])
        printed = capsys.readouterr()
        assert exit.value.code == 0, printed
        (result,) = json.loads(printed.out)
        want = torch_logits(network)
        assert np.linalg.norm(np.load(output) - want) < 1e-4 * np.linalg.norm(want)
        return result

    return run


def test_resnet18_sees_the_cat_on_every_engine(classify, any_engine):
    result = classify("resnet18", any_engine)
    (classes,) = result["classes"]
    assert [each["index"] for each in classes] == np.argsort(-torch_logits("resnet18")[0])[:5].tolist()
    assert "cat" in classes[0]["label"]
    assert {step["engine"] for step in result["steps"]} == {str(any_engine)}
    if "cpu_numba" in registry.plugins():
        assert not [step for step in result["steps"] if step["impl"].startswith("reference:")]


def test_resnet50_sees_the_cat(classify):
    assert "cat" in classify("resnet50", "cpu")["classes"][0][0]["label"]
