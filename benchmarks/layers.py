"""Layer lists, derived from the architectures of the networks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple


class Conv(NamedTuple):
    """A square 2-D convolution, padded by half its kernel or not at all."""

    ic: int
    oc: int
    size: int
    kernel: int
    stride: int = 1
    groups: int = 1
    is_padded: bool = True

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.is_padded

    @property
    def output(self) -> int:
        return (self.size + 2 * self.padding - self.kernel) // self.stride + 1

    def __str__(self) -> str:
        groups = f"g{self.groups}" if self.groups > 1 else ""
        return f"{groups}ic{self.ic}ih{self.size}oc{self.oc}kh{self.kernel}sh{self.stride}ph{self.padding}"


class Product(NamedTuple):
    """batch x (m x k) times (k x n). With a batch of 1, the right side is a layer's weights."""

    batch: int
    m: int
    k: int
    n: int

    def __str__(self) -> str:
        batch = f"{self.batch}x" if self.batch > 1 else ""
        return f"{batch}{self.m}x{self.k}:{batch}{self.k}x{self.n}"


def resnet50() -> list[Conv]:
    """The distinct convolutions of the original ResNet-50, which strides in the first 1x1 of a stage."""

    def layers() -> Iterator[Conv]:
        yield Conv(3, 64, 224, 7, stride=2)
        channels, size = 64, 56
        for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
            yield Conv(channels, 4 * width, size, 1, stride)
            yield Conv(channels, width, size, 1, stride)
            channels, size = 4 * width, size // stride
            yield Conv(width, width, size, 3)
            yield Conv(width, channels, size, 1)
            yield Conv(channels, width, size, 1)

    return list(dict.fromkeys(layers()))


def mobilenet() -> list[Conv]:
    """The distinct convolutions of MobileNet v1."""

    def layers() -> Iterator[Conv]:
        yield Conv(3, 32, 224, 3, stride=2)
        channels, size = 32, 112
        for width, stride in (
            (64, 1),
            (128, 2),
            (128, 1),
            (256, 2),
            (256, 1),
            (512, 2),
            (512, 1),
            (1024, 2),
            (1024, 1),
        ):
            yield Conv(channels, channels, size, 3, stride, groups=channels)
            size //= stride
            yield Conv(channels, width, size, 1)
            channels = width

    return list(layers())


def grouped() -> list[Conv]:
    """The distinct 3x3 layers of ResNeXt-50, which have 32 groups of 4 to 32 channels."""
    stages = [(128 << stage, 56 >> stage) for stage in range(4)]
    halving = [Conv(width, width, 2 * size, 3, 2, groups=32) for width, size in stages[1:]]
    return [Conv(width, width, size, 3, groups=32) for width, size in stages] + halving


def depthwise() -> list[Conv]:
    """The distinct depthwise layers of EfficientNet-B0, which are 3x3 and 5x5, and the 7x7 ones of ConvNeXt-T."""

    def layers() -> Iterator[Conv]:
        yield Conv(32, 32, 112, 3, groups=32)
        channels, size = 16, 112
        for width, kernel, stride in ((24, 3, 2), (40, 5, 2), (80, 3, 2), (112, 5, 1), (192, 5, 2)):
            yield Conv(6 * channels, 6 * channels, size, kernel, stride, groups=6 * channels)
            channels, size = width, size // stride
            yield Conv(6 * channels, 6 * channels, size, kernel, groups=6 * channels)
        yield Conv(6 * channels, 6 * channels, size, 3, groups=6 * channels)
        for stage in range(4):
            yield Conv(96 << stage, 96 << stage, 56 >> stage, 7, groups=96 << stage)

    return list(layers())


def vgg19() -> list[Conv]:
    widths = (3, 64, 128, 256, 512, 512)
    stages = ((ic, oc, 224 >> stage) for stage, (ic, oc) in enumerate(itertools.pairwise(widths)))
    return list(dict.fromkeys(Conv(channels, oc, size, 3) for ic, oc, size in stages for channels in (ic, oc)))


def unet(width: int = 16, levels: int = 3) -> list[Conv]:
    """With the unpadded convolutions of the original. An up-convolution stands as the one that it transposes."""

    def layers() -> Iterator[Conv]:
        channels, size = 1, 572
        for step, level in enumerate([*range(levels), *reversed(range(levels - 1))]):
            if step >= levels:
                size *= 2
                yield Conv(width << level, channels, size, 2, stride=2, is_padded=False)
            elif step:
                size //= 2
            for _ in range(2):
                yield Conv(channels, width << level, size, 3, is_padded=False)
                channels, size = width << level, size - 2
        yield Conv(channels, 2, size, 1)

    return list(layers())


def bert_attention(tokens: int, sequences: int, heads: int = 12, head_size: int = 64) -> list[Product]:
    """Scores, then context."""
    batch = sequences * heads
    return [Product(batch, tokens, head_size, tokens), Product(batch, tokens, tokens, head_size)]


def bert_dense(tokens: int, hidden: int = 768) -> list[Product]:
    """A projection, then the two halves of the feed-forward block."""
    return [Product(1, tokens, k, n) for k, n in ((hidden, hidden), (hidden, 4 * hidden), (4 * hidden, hidden))]
