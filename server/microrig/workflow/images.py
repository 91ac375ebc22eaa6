"""A picture as a model's input."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microrig.errors import UsageError, missing_extra

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB"}


def read_pixels(path: Path, shape: tuple[int, ...]) -> tuple[NDArray[Any], str]:
    """The picture as uint8 in `shape`, and a phrase that says what was done to it."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise missing_extra("Reading an image", "tvm") from None

    height, width, channels, channels_first = _layout(path, shape)
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode == "F" or (image.mode == "I" and opened.format == "TIFF"):
                raise UsageError(f"{path} has 32-bit pixels, whose range is unknown. Pass a .npy.")
            if image.mode.startswith("I"):  # convert() would clip 16 bits, not scale them
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert(_MODES[channels])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path} is not a readable image: {error}") from None

    done = "read as grey" if channels == 1 else "read as RGB"
    if image.size != (width, height):
        done += f", resized from {image.width}x{image.height} to {width}x{height}"
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(height, width, channels)
    return (pixels.transpose(2, 0, 1) if channels_first else pixels).reshape(shape), done


def _layout(path: Path, shape: tuple[int, ...]) -> tuple[int, int, int, bool]:
    sizes = shape[1:] if len(shape) == 4 and shape[0] == 1 else shape
    if len(sizes) == 3 and sizes[2] in _MODES:
        return sizes[0], sizes[1], sizes[2], False
    if len(sizes) == 3 and sizes[0] in _MODES:
        return sizes[1], sizes[2], sizes[0], True
    raise UsageError(
        f"{path} is an image, but the input's shape {shape} is not that of one picture "
        "with 1 or 3 channels. Pass a .npy file."
    )
