"""PyTorch modules from one tensor to one: those that `transformers` lacks, and its own made to fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_CLASSES = 1000
_GAIN = 0.6
"""Of a layer's weights. At 1, attention makes all of BERT's tokens alike within a few layers."""
_NORM_SHIFT = 1.0
"""With batch norms centred on the bend of a ReLU, each layer magnifies rounding errors by a fifth."""
_UNMASKED = {"attn_implementation": "unmasked"}
"""While it is traced, "sdpa" builds a mask that hides nothing, which keeps PyTorch from its fastest attention."""

transformers.AttentionInterface.register("unmasked", sdpa_attention_forward)


def seed_weights(network: nn.Module) -> None:
    """Draw every parameter anew, so that no bias, layer scale or table of positions is zero or negligible."""
    generator = torch.Generator().manual_seed(0)
    for layer in network.modules():
        for name, parameter in layer.named_parameters(recurse=False):
            if name == "bias":
                mean, deviation = _NORM_SHIFT * isinstance(layer, nn.BatchNorm2d), 0.1
            elif parameter.ndim == 1:
                mean, deviation = 1.0, 0.1
            elif isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d):
                mean, deviation = 0.0, _GAIN / math.sqrt(parameter[0].numel())
            else:
                mean, deviation = 0.0, 0.5
            parameter.detach().normal_(mean, deviation, generator=generator)


def settle_batch_norms(network: nn.Module, batch: Tensor) -> None:
    """With the statistics of one batch, activations neither vanish nor grow. The network is left in `eval` mode."""
    norms = [layer for layer in network.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = None
    if norms:
        with torch.no_grad():
            network(batch)
    network.eval()


class FirstResult(nn.Module):
    """A model of `transformers` that gives only its logits, or its last hidden state."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)[0]


def classifier(family: str, **settings: object) -> FirstResult:
    config = getattr(transformers, f"{family}Config")(num_labels=_CLASSES, **settings)
    return FirstResult(getattr(transformers, f"{family}ForImageClassification")(config))


def efficientnet_b0() -> nn.Module:
    module = classifier("EfficientNet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    module.network.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # Its own is the same mean, by a window of 1280².
    return module


def bert_base() -> nn.Module:
    config = transformers.BertConfig(use_cache=False, **_UNMASKED)
    return FirstResult(transformers.BertModel(config, add_pooling_layer=False))


def whisper_tiny_encoder() -> nn.Module:
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return FirstResult(WhisperEncoder(transformers.WhisperConfig()))


def _conv(
    ic: int, oc: int, kernel: int = 1, stride: int = 1, groups: int = 1, then: Callable[[], nn.Module] = nn.ReLU
) -> nn.Module:
    convolution = nn.Conv2d(ic, oc, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(oc), then())


def _between_stem_and_logits(layers: list[nn.Module], channels: int) -> nn.Module:
    stem = _conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, _CLASSES))


class _GroupedBottleneck(nn.Module):
    def __init__(self, ic: int, width: int, stride: int) -> None:
        super().__init__()
        grouped, widening = _conv(width, width, 3, stride, groups=32), _conv(width, 2 * width, then=nn.Identity)
        self.branch = nn.Sequential(_conv(ic, width), grouped, widening)
        self.shortcut = nn.Identity() if ic == 2 * width else _conv(ic, 2 * width, 1, stride, then=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.branch(x) + self.shortcut(x))


def resnext50() -> nn.Module:
    """32 groups, of 4 channels in the first stage and 32 in the last."""
    blocks, channels = [], 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for number in range(depth):
            blocks.append(_GroupedBottleneck(channels, 128 << stage, 2 if stage and not number else 1))
            channels = 256 << stage
    return _between_stem_and_logits(blocks, channels)


def _preactivated(ic: int, oc: int, kernel: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(ic), nn.ReLU(), nn.Conv2d(ic, oc, kernel, padding=kernel // 2, bias=False)]


class _DenseBlock(nn.Module):
    def __init__(self, ic: int, depth: int, growth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(*_preactivated(ic + number * growth, 4 * growth, 1), *_preactivated(4 * growth, growth, 3))
            for number in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, 1)))
        return torch.cat(features, 1)


def densenet121(growth: int = 32) -> nn.Module:
    layers, channels = [], 64
    for stage, depth in enumerate((6, 12, 24, 16)):
        if stage:
            layers += [*_preactivated(channels, channels // 2, 1), nn.AvgPool2d(2)]
            channels //= 2
        layers.append(_DenseBlock(channels, depth, growth))
        channels += depth * growth
    return _between_stem_and_logits([*layers, nn.BatchNorm2d(channels), nn.ReLU()], channels)


class UNet(nn.Module):
    """With padded convolutions and batch norms. It gives the logits of two classes for each pixel."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def pair(ic: int, oc: int) -> nn.Module:
            return nn.Sequential(_conv(ic, oc, 3), _conv(oc, oc, 3))

        rising = list(itertools.pairwise(reversed(widths)))
        self.encoders = nn.ModuleList(pair(ic, oc) for ic, oc in itertools.pairwise((3, *widths)))
        self.doublings = nn.ModuleList(nn.ConvTranspose2d(ic, oc, 2, 2) for ic, oc in rising)
        self.decoders = nn.ModuleList(pair(2 * oc, oc) for _, oc in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for encoder in self.encoders:
            levels.append(encoder(F.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for doubling, decoder in zip(self.doublings, self.decoders, strict=True):
            x = decoder(torch.cat([doubling(x), levels.pop()], 1))
        return self.head(x)


def _silu_conv(ic: int, oc: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return _conv(ic, oc, kernel, stride, then=nn.SiLU)


class _CrossStage(nn.Module):
    """Half of the channels pass through a chain of blocks, and every link's result is kept."""

    def __init__(self, ic: int, oc: int, depth: int = 1, *, is_residual: bool = False) -> None:
        super().__init__()
        half, self.is_residual = oc // 2, is_residual
        self.first, self.last = _silu_conv(ic, oc), _silu_conv((2 + depth) * half, oc)
        self.blocks = nn.ModuleList(
            nn.Sequential(_silu_conv(half, half, 3), _silu_conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.is_residual else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class _PoolingPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = _silu_conv(channels, channels // 2), _silu_conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """The layers of YOLOv8n. For each cell of three grids it gives a box, as shares of the image, and 80 scores."""

    def __init__(self, size: int = 640, bins: int = 16, classes: int = 80) -> None:
        super().__init__()

        def stage(ic: int, depth: int) -> nn.Module:
            return nn.Sequential(_silu_conv(ic, 2 * ic, 3, 2), _CrossStage(2 * ic, 2 * ic, depth, is_residual=True))

        def heads(oc: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(_silu_conv(ic, oc, 3), _silu_conv(oc, oc, 3), nn.Conv2d(oc, oc, 1))
                for ic in (64, 128, 256)
            )

        first = nn.Sequential(_silu_conv(3, 16, 3, 2), stage(16, 1), stage(32, 2))
        self.backbone = nn.ModuleList([first, stage(64, 2), nn.Sequential(stage(128, 1), _PoolingPyramid(256))])
        self.to_finer = nn.ModuleList([_CrossStage(384, 128), _CrossStage(192, 64)])
        self.halvings = nn.ModuleList([_silu_conv(64, 64, 3, 2), _silu_conv(128, 128, 3, 2)])
        self.to_coarser = nn.ModuleList([_CrossStage(192, 128), _CrossStage(384, 256)])
        self.box_heads, self.class_heads = heads(4 * bins), heads(classes)

        sides = [size // stride for stride in (8, 16, 32)]
        centres = [torch.cartesian_prod(*[(torch.arange(side) + 0.5) / side] * 2) for side in sides]
        self.register_buffer("centres", torch.cat(centres).T.contiguous())
        self.register_buffer("cell_sizes", torch.cat([torch.full((side * side,), 1 / side) for side in sides]))
        self.register_buffer("bins", torch.arange(float(bins)).reshape(1, bins, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        maps = []
        for stage in self.backbone:
            x = stage(x)
            maps.append(x)
        for level, merge in zip((1, 0), self.to_finer, strict=True):
            maps[level] = merge(torch.cat([F.interpolate(maps[level + 1], scale_factor=2.0), maps[level]], 1))
        for level, halving, merge in zip((1, 2), self.halvings, self.to_coarser, strict=True):
            maps[level] = merge(torch.cat([halving(maps[level - 1]), maps[level]], 1))

        shares = self._cells(self.box_heads, maps).unflatten(1, (4, -1)).transpose(1, 2).softmax(1)
        before, after = (F.conv2d(shares, self.bins).flatten(1, 2) * self.cell_sizes).chunk(2, 1)
        scores = self._cells(self.class_heads, maps).sigmoid()
        return torch.cat([self.centres - before, self.centres + after, scores], 1)

    def _cells(self, heads: nn.ModuleList, maps: list[Tensor]) -> Tensor:
        return torch.cat([head(x).flatten(2) for head, x in zip(heads, maps, strict=True)], 2)


BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "resnet-50": lambda: classifier("ResNet"),
    "resnext-50": resnext50,
    "densenet-121": densenet121,
    "mobilenet-v2": lambda: classifier("MobileNetV2", tf_padding=False),
    "efficientnet-b0": efficientnet_b0,
    "convnext-t": lambda: classifier("ConvNext"),
    "u-net": UNet,
    "yolo-n": Yolo,
    "vit-b": lambda: classifier("ViT", **_UNMASKED),
    "swin-t": lambda: classifier("Swin"),
    "bert-base": bert_base,
    "whisper-tiny": whisper_tiny_encoder,
}
