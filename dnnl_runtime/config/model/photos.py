"""Preprocessing a photo into a model's input tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dnnl_runtime.config.files import needing_extra, reading
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.schema import PHOTO
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.testing.data import Array

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 1 << 14
MAX_ASPECT = 100
_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, scale to [0, 1], then (x - mean) / std per channel."""

    channels: int
    height: int
    width: int
    resize: int
    """The length of the shorter side before the crop."""
    interpolation: str
    mean: list[float]
    std: list[float]

    @staticmethod
    def read(table: ConfigValue, dims: Dims | None) -> Preprocessing:
        table.table(PHOTO)
        if dims is None or len(dims) != 4 or dims[1] not in _MODES:
            raise table.error("a photo needs a shape beside it, [batch, 1 or 3, height, width]")
        _, channels, height, width = dims
        std = _per_channel(table["std"].default(1), channels)
        if not all(std):
            raise table["std"].error("expected numbers other than 0")
        return Preprocessing(
            channels,
            height,
            width,
            resize=table["resize"].default(max(height, width)).integer(max(height, width), MAX_SIDE),
            interpolation=PHOTO["interpolation"].get(table["interpolation"]),
            mean=_per_channel(table["mean"].default(0), channels),
            std=std,
        )

    def __call__(self, source: ConfigValue) -> Array:
        """Load the photo and return it as a [1, channels, height, width] array."""
        with needing_extra(source):
            from PIL.Image import Resampling
        photo = _upright(source).convert(_MODES[self.channels])
        shorter = min(photo.size)
        if max(photo.size) > MAX_ASPECT * shorter:
            raise source.error(f"{source.path()} has size {photo.size}, over the limit of {MAX_ASPECT} to 1")
        width, height = (side * self.resize // shorter for side in photo.size)
        pixels = np.atleast_3d(np.asarray(photo.resize((width, height), Resampling[self.interpolation.upper()])))
        top, left = round((height - self.height) / 2), round((width - self.width) / 2)
        crop = pixels[top : top + self.height, left : left + self.width]
        normal = (crop / 255 - self.mean) / self.std
        return np.ascontiguousarray(normal.transpose(2, 0, 1)[np.newaxis], np.float32)


def _upright(source: ConfigValue) -> Image:
    """Load a photo, apply its EXIF rotation, and reduce 16-bit pixels to 8 bits."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    path = source.path()
    with reading(path, source):
        try:
            with Image.open(path) as file:
                photo = ImageOps.exif_transpose(file)
        except UnidentifiedImageError:
            raise source.error(
                f"expected a photo, such as a JPEG or a PNG, or a .npy file; {path} is neither"
            ) from None
        except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
            raise source.error(f"cannot read {path}: {error}") from None
    if photo.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        return Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.mode in ("I", "F"):
        raise source.error(f"{path} has 32-bit pixels, whose range is unknown; save it with 8 or 16 bits, or as .npy")
    return photo


def _per_channel(value: ConfigValue, channels: int) -> list[float]:
    numbers = [item.number() for item in value.items()]
    if len(numbers) not in (1, channels):
        raise value.expected(f"one number, or a list of {channels}")
    return numbers
