"""Chooses one format for a directory's images, and decodes each image to it. Does not import torch."""

import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from hcore_init.data.checks import check_choice_option, check_integer_options, wrap_read_errors
from hcore_init.data.image_listing import ImageListing
from hcore_init.data.memory import check_memory_limit
from hcore_init.errors import UserError

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TRANSPOSING_ORIENTATIONS = range(5, 9)  # the EXIF orientations that exchange height and width
_MAX_16_BIT_VALUE = 2**16 - 1
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow
# Pillow's name for the layout of a 16-bit color file. It ends in the byte order: big, little or native.
_COLOR_16_BIT_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_OPPOSITE_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class ImageFormat:
    channel_count: int
    height: int
    width: int
    is_16_bit: bool = False  # if so, values are float32 in the units of 16-bit files, and otherwise uint8

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channel_count, self.height, self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.is_16_bit else np.uint8)


def choose_image_format(
    listing: ImageListing, image_size: int | Sequence[int] | None, max_side: int, channels: int | None, stride: int = 1
) -> ImageFormat:
    """Choose from the options and every `stride`th header. Raises `UserError` if the images exceed the memory limit."""
    check_choice_option("channels", channels, (None, 1, 3))
    check_integer_options(1, max_side=max_side)
    formats = {
        name: [_read_format(image.path) for image in images[::stride]] for name, images in listing.splits.items()
    }
    train_formats = formats["train"]
    height, width = _compute_median_size(train_formats, max_side) if image_size is None else _parse_size(image_size)
    image_format = ImageFormat(
        channels or max(file_format.channel_count for file_format in train_formats),
        height,
        width,
        is_16_bit=any(file_format.is_16_bit for split_formats in formats.values() for file_format in split_formats),
    )
    image_count, channel_count = len(listing.image_paths), image_format.channel_count
    check_memory_limit(
        image_count * channel_count * height * width * image_format.dtype.itemsize,
        f"{listing.root}, with {image_count:,} images of {channel_count}×{height}×{width},",
        "Give a smaller dataset.image_size",
    )
    return image_format


def decode_image(path: Path, image_format: ImageFormat) -> NDArray[Any]:
    """Apply the EXIF orientation, composite on white, resize to cover `image_format` and crop the center."""
    with _open_image(path) as image:
        if _is_16_bit(image):
            return _convert_16_bit_pixels(_read_16_bit_pixels(image, path), image_format)
        pixels = _decode_8_bit_image(image, image_format)
    if image_format.is_16_bit:
        return pixels.astype(np.float32) * (_MAX_16_BIT_VALUE // 255)
    return pixels


def _compute_median_size(formats: list[ImageFormat], max_side: int) -> tuple[int, int]:
    height = statistics.median_high(file_format.height for file_format in formats)
    width = statistics.median_high(file_format.width for file_format in formats)
    scale = min(1, max_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _parse_size(image_size: int | Sequence[int]) -> tuple[int, int]:
    sides = list(image_size) if isinstance(image_size, Sequence) else [image_size, image_size]
    if len(sides) != 2 or not all(type(side) is int and side > 0 for side in sides):
        raise UserError(f"dataset.image_size={image_size} is not valid. Give pixels, as in 64 or '[48,64]'.")
    return sides[0], sides[1]


def _read_format(path: Path) -> ImageFormat:
    """Read the format from the file's header, with the size after the EXIF orientation is applied."""
    with _open_image(path) as image:
        width, height = image.size
        # The base class's method does not decode a PNG. Pillow has already oriented the size of a TIFF.
        orientation = None if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if orientation in _TRANSPOSING_ORIENTATIONS:
            height, width = width, height
        is_grayscale = image.mode in ("1", "L", "LA") or image.mode.startswith("I")
        return ImageFormat(1 if is_grayscale else 3, height, width, _is_16_bit(image))


def _is_16_bit(image: ImageFile) -> bool:
    """Whether the file has more than 8 bits per channel. `image.mode` shows that only for grayscale."""
    if image.mode.startswith("I"):
        return True
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return bool(np.max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1)) > 8)
    decoder_arguments = image.tile[0].args if image.tile else None
    if image.format == "PPM" and isinstance(decoder_arguments, tuple):
        return any(isinstance(argument, int) and argument > 255 for argument in decoder_arguments)  # maxval
    return image.format == "PNG" and ";16" in str(decoder_arguments)


def _decode_8_bit_image(image: Image.Image, image_format: ImageFormat) -> NDArray[np.uint8]:
    draft_side = 2 * max(image_format.height, image_format.width)
    image.draft(None, (draft_side, draft_side))  # a large JPEG then decodes several times faster
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if image_format.channel_count == 3 else "L")
    return np.atleast_3d(_resize_and_crop(image, image_format)).transpose(2, 0, 1)


def _read_16_bit_pixels(image: ImageFile, path: Path) -> NDArray[np.float32]:
    """The file's own values, as [height, width, channels]."""
    if image.mode.startswith("I"):
        return _read_oriented_pixels(image)
    # Pillow keeps only the high byte of 16-bit color. Decoding with the opposite byte order gives the low byte.
    with _open_image(path) as low_byte_image:
        _reverse_byte_order(low_byte_image)
        return 256 * _read_oriented_pixels(image) + _read_oriented_pixels(low_byte_image)


def _reverse_byte_order(image: ImageFile) -> None:
    is_tiff = isinstance(image, TiffImagePlugin.TiffImageFile)
    is_planar = is_tiff and image.getexif().get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
    for index, tile in enumerate(image.tile):
        raw_mode, *other_arguments = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        match = _COLOR_16_BIT_RAW_MODE.fullmatch(str(raw_mode))
        if is_planar or not match:
            raise ValueError(
                "its 16-bit layout is not supported. Use PNG or non-planar TIFF, as grayscale, RGB or RGBA"
            )
        raw_mode = match[1] + _OPPOSITE_BYTE_ORDERS[match[2]]
        image.tile[index] = tile._replace(args=(raw_mode, *other_arguments) if is_tiff else raw_mode)


def _read_oriented_pixels(image: Image.Image) -> NDArray[np.float32]:
    ImageOps.exif_transpose(image, in_place=True)
    return np.atleast_3d(np.asarray(image)).astype(np.float32)


def _convert_16_bit_pixels(pixels: NDArray[np.float32], image_format: ImageFormat) -> NDArray[np.float32]:
    if pixels.shape[2] == 4:
        opacity = pixels[..., 3:] / _MAX_16_BIT_VALUE
        pixels = (opacity * pixels[..., :3] + (1 - opacity) * _MAX_16_BIT_VALUE).astype(np.float32)
    if pixels.shape[2] == 3 and image_format.channel_count == 1:
        pixels = pixels @ np.array(LUMA_WEIGHTS, np.float32)[:, None]
    channels = [_resize_and_crop(Image.fromarray(channel), image_format) for channel in pixels.transpose(2, 0, 1)]
    return np.broadcast_to(np.stack(channels), image_format.shape)


def _resize_and_crop(image: Image.Image, image_format: ImageFormat) -> NDArray[Any]:
    return np.asarray(ImageOps.fit(image, (image_format.width, image_format.height), Image.Resampling.BILINEAR))


@contextmanager
def _open_image(path: Path) -> Iterator[ImageFile]:
    with wrap_read_errors(path), path.open("rb") as file:
        try:
            with Image.open(file, formats=_PILLOW_FORMATS) as image:
                if image.mode == "F":
                    raise ValueError("its pixels are floats, which dataset=npz reads")
                yield image
        except UserError:
            raise
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            is_unidentified = isinstance(error, UnidentifiedImageError)
            cause = "it is empty, corrupt or in another format" if is_unidentified else error
            raise UserError(f"Cannot decode {path}: {cause}. Replace or remove it.") from error
