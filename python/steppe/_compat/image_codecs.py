"""`torch.ops.image`, which torchvision.io calls. It runs on Pillow, which torchvision requires."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

import steppe
from steppe import Tensor

# Pillow's names for the values of ImageReadMode. 0 keeps what the file has.
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# libpng's weights of red, green and blue, in 32768ths.
_PNG_GRAY = np.array([9794, 19234, 3740])
_PNG_DEPTH_OFFSET = 24


def read_file(path: str) -> Tensor:
    try:
        return steppe.from_numpy(np.fromfile(path, np.uint8))
    except OSError as error:
        raise RuntimeError(f"read_file: {error}") from error


def write_file(path: str, data: Tensor) -> None:
    Path(path).write_bytes(_as_bytes("write_file", data))


def decode_image(data: Tensor, mode: int, apply_exif_orientation: bool) -> Tensor:
    formats = ("JPEG", "PNG", "GIF", "WEBP")
    return _decode("decode_image", formats, data, mode, apply_exif_orientation)


def decode_jpeg(data: Tensor, mode: int, apply_exif_orientation: bool) -> Tensor:
    return _decode("decode_jpeg", ("JPEG",), data, mode, apply_exif_orientation)


def decode_png(data: Tensor, mode: int, apply_exif_orientation: bool) -> Tensor:
    return _decode("decode_png", ("PNG",), data, mode, apply_exif_orientation)


def decode_gif(data: Tensor) -> Tensor:
    return _decode("decode_gif", ("GIF",), data, 0, False)


def decode_webp(data: Tensor, mode: int) -> Tensor:
    return _decode("decode_webp", ("WEBP",), data, mode, False)


def encode_jpeg(image: Tensor, quality: int) -> Tensor:
    return _encode("encode_jpeg", image, format="JPEG", quality=quality)


def encode_png(image: Tensor, compression_level: int) -> Tensor:
    if not 0 <= compression_level <= 9:
        raise RuntimeError(f"encode_png: expected a level from 0 to 9, but got {compression_level}")
    return _encode("encode_png", image, format="PNG", compress_level=compression_level)


def _as_array(op: str, data: Tensor) -> np.ndarray:
    if not data.is_cpu:
        raise RuntimeError(f"{op}: expected a tensor on the CPU, but it is on {data.device}")
    return np.asarray(data)


def _as_bytes(op: str, data: Tensor) -> bytes:
    if data.dtype != steppe.uint8 or data.dim() != 1:
        raise RuntimeError(
            f"{op}: expected a vector of uint8, but got {data.dtype} of shape {list(data.shape)}"
        )
    return _as_array(op, data).tobytes()


def _decode(op: str, formats: tuple[str, ...], data: Tensor, mode: int, upright: bool) -> Tensor:
    content = _as_bytes(op, data)
    try:
        image = Image.open(io.BytesIO(content), formats=formats)
        if image.format == "GIF":
            frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
            pixels = np.stack(frames) if len(frames) > 1 else frames[0]
        elif image.format == "WEBP":
            if mode in (1, 2):
                warnings.warn(f"{op}: a WebP image keeps its colors in a gray mode", stacklevel=3)
            pixels = np.array(image.convert(_MODES[mode]) if mode >= 3 else image)
        elif image.format == "PNG":
            if content[_PNG_DEPTH_OFFSET] == 16 and (image.mode != "I;16" or mode > 1):
                raise NotImplementedError(f"{op}: steppe reads a PNG of 16 bits only as plain gray")
            pixels = _png_pixels(ImageOps.exif_transpose(image) if upright else image, mode)
        else:
            if mode in (2, 4):
                raise RuntimeError(f"{op}: a JPEG has no alpha channel")
            image.draft(_MODES.get(mode), None)  # gray is then the file's own luma
            turned = ImageOps.exif_transpose(image) if upright else image
            pixels = np.array(turned.convert(_MODES.get(mode, turned.mode)))
            if mode == 0 and image.mode == "CMYK":
                pixels = 255 - pixels  # as the file has them
    except (OSError, SyntaxError) as error:
        raise RuntimeError(f"{op}: expected {' or '.join(formats)} data ({error})") from error
    return steppe.from_numpy(np.atleast_3d(pixels)).movedim(-1, -3)


def _png_pixels(image: Any, mode: int) -> np.ndarray:
    if image.mode == "I;16" or (mode == 0 and image.mode != "1"):
        return np.array(image)
    if mode not in (1, 2):
        return np.array(image.convert(_MODES.get(mode, "L")))
    colors = np.array(image.convert("RGBA"))
    colors[..., 2] = colors[..., :3] @ _PNG_GRAY >> 15
    return colors[..., 2 : 2 + mode].copy()


def _encode(op: str, image: Tensor, **options: Any) -> Tensor:
    if image.dtype != steppe.uint8 or image.dim() != 3 or len(image) not in (1, 3):
        raise RuntimeError(
            f"{op}: expected a uint8 image of 1 or 3 channels, "
            f"but got {image.dtype} of shape {list(image.shape)}"
        )
    file = io.BytesIO()
    Image.fromarray(_as_array(op, image.permute(1, 2, 0).squeeze(2))).save(file, **options)
    return steppe.from_numpy(np.array(file.getbuffer()))
