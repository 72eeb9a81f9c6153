"""Turns what a program logs into NumPy arrays and pictures."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

import steppe

Array = NDArray[Any]


def as_array(value: Any) -> Array:
    if isinstance(value, steppe.Tensor):
        value = value.detach().cpu()
        return np.asarray((value.float() if value.dtype == steppe.bfloat16 else value).numpy())
    if isinstance(value, (list, tuple)):
        return np.array([as_array(item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"SummaryWriter: expected a tensor, an array or a number, not {value!r}")
    return array


def as_images(value: Any, dataformats: str, layout: str = "NHWC") -> Array:
    """RGB or RGBA bytes in `layout`. Any other dtype than uint8 runs from 0 to 1."""
    array: Any = as_array(value)
    axes = dataformats.upper()
    if not (array.ndim == len(axes) == len(set(axes)) and {"H", "W"} <= set(axes) <= set(layout)):
        raise ValueError(
            f"SummaryWriter: dataformats {dataformats!r} does not describe shape {array.shape}"
        )
    axes += "".join(axis for axis in layout if axis not in axes)
    array = array.reshape(array.shape + (1,) * (len(layout) - array.ndim))
    array = array.transpose([axes.index(axis) for axis in layout])
    if array.shape[-1] not in (1, 3, 4):
        raise ValueError(f"SummaryWriter: expected 1, 3 or 4 channels, but got {array.shape[-1]}")
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    return np.repeat(array, 3 if array.shape[-1] == 1 else 1, -1)


def tiled(images: Array, columns: int, rows: int | None = None) -> Array:
    """One (H, W, C) picture of the (N, H, W, C) ones, row by row."""
    count, height, width, channels = images.shape
    rows = rows or -(-count // columns)
    grid = np.zeros((rows * columns, height, width, channels), images.dtype)
    grid[:count] = images
    grid = grid.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, channels)


def encoded(picture: Any, format: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def rendered(figure: Any, close: bool) -> Array:
    """A matplotlib figure's (H, W, C) pixels."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())[..., :3]
    if close:
        pyplot.close(figure)
    return pixels
