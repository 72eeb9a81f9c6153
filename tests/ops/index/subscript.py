"""Reading and writing with square brackets."""

import numpy as np
from numpy import s_

from ops import ALL, Op, indices, mask, normal, values

X = normal(4, 5, 6)
BASIC = [
    s_[1:3],
    s_[1],
    s_[-1, 2, -3],
    s_[:, 1],
    s_[..., 1::2],
    s_[None, 1, ..., None, -4:],
    s_[::3, -100:100, 4:2],
    s_[...],
    s_[()],
]
BAD_BASIC = [s_[4], s_[0, -6], s_[0, 0, 0, 0], s_[::-1], s_[::0], s_[1.5]]
BY_TENSOR = [
    indices(7, high=4),
    indices(5, low=-4, high=4),
    indices(0, high=4),
    indices(high=4),
    indices(3, high=4, dtype="int32"),
    [0, 3, 3],
    s_[:, indices(7, high=5)],
    s_[1:, indices(3, high=5), ::2],
    s_[indices(3, high=4), indices(3, high=5)],
    s_[1, :, indices(3, high=6)],
]
BY_MATRIX = [
    indices(2, 3, high=4),
    s_[..., indices(2, 2, high=6)],
    s_[indices(3, 1, high=4), :, indices(2, high=6)],
]
TWO_OF_FOUR = values([0, 1, 0, 1], dtype="bool")
TWO_OF_30 = values(np.arange(30).reshape(5, 6) % 17 == 3, dtype="bool")
# These name no element twice.
BY_MASK = [
    mask(4),
    mask(4, 5),
    mask(4, 5, 6),
    s_[:, mask(5)],
    s_[..., mask(5, 6)],
    s_[1, mask(5), ::2],
    s_[None, mask(4, 5), -1],
    s_[TWO_OF_FOUR, :, [0, -1]],
    s_[TWO_OF_FOUR, TWO_OF_30],
    s_[[3, 0], TWO_OF_30],
    s_[[3, 0], 1:, [-1, 2]],
    s_[indices(high=4), [1, 2]],
    [True, False, False, True],
    np.array([False] * 4),
    s_[:, np.array([4, 0])],
    s_[np.int64(1), np.array([True, False, True, True, False])],
    [],
    True,
    False,
    s_[:, True, [1, 2]],
    values(True, dtype="bool"),
]
BAD_TENSORS = [
    mask(5),
    mask(4, 6),
    s_[:, mask(5, 6, 1)],
    s_[TWO_OF_FOUR, [0, 1, 2]],
    s_[[0, 1], :, [0, 6]],
    values([0, 4], dtype="int64"),
    values([-5], dtype="int64"),
    values([0.0], dtype="float32"),
    s_[indices(3, high=4), indices(2, high=5)],
]
# Without repeats: which of two writes to one place stays is not defined.
ROWS = values([2, -1, 0], dtype="int64")


def read(_, x, key):
    return x[key]


def write(_, x, key, value):
    x[key] = value
    return x


def add_to(_, x, key, value):
    x[key] += value
    return x


def each(keys, *rest):
    return [(X, key, *rest) for key in keys]


OPS = [
    Op("getitem", read, each(BASIC), ("float32", "float64", "bool"), each(BAD_BASIC), tolerance=0),
    Op("getitem.tensor", read, each(BY_TENSOR), ALL, each(BAD_TENSORS), tolerance=0),
    # PyTorch lets the layout of an index matrix reorder the result's memory. steppe does not.
    Op("getitem.matrix", read, each(BY_MATRIX), tolerance=0, skip=["strides"]),
    Op(
        "getitem.mask",
        read,
        each(BY_MASK),
        ("float32", "float64", "bool"),
        tolerance=0,
        skip=["strides"],
    ),
    Op(
        "setitem.mask",
        write,
        [
            *each(BY_MASK, 2),
            *each([key for key in BY_MASK if key is not False], normal(1)),
            (X, TWO_OF_FOUR, normal(2, 5, 6)),
            (X, s_[:, TWO_OF_30], normal(4, 2)),
            (X, s_[[3, 0], :, [1, 1]], normal(2, 5)),
        ],
        ("float32", "float64", "uint8"),
        [(X, TWO_OF_FOUR, normal(3, 5, 6))],
        tolerance=0,
        inplace=True,
        skip=["expanded"],
    ),
    Op(
        "setitem",
        write,
        [
            *each(BASIC[:6], 2),
            (X, 1, normal(5, 6)),
            (X, s_[:, ::2], normal(6)),
            (X, 0, normal(1, 1, 6)),
        ],
        ALL,
        [*each(BAD_BASIC, 2), (X, 1, normal(7))],
        tolerance=0,
        inplace=True,
    ),
    Op(
        "setitem.tensor",
        write,
        [
            (X, ROWS, 2),
            (X, ROWS, normal(3, 5, 6)),
            (X, s_[:, ROWS], normal(6)),
            (X, (ROWS, ROWS), normal(3, 1)),
        ],
        ALL,
        # A bad index must be found before anything is written.
        [*each(BAD_TENSORS, 2), (X, ROWS, normal(7))],
        tolerance=0,
        inplace=True,
        skip=["expanded"],  # PyTorch only warns that it writes one place many times
    ),
    Op(
        "setitem.augmented",
        add_to,
        [(X, s_[1:, 2], normal(6)), (X, ROWS, 2), (X, mask(4, 5), normal(6))],
        inplace=True,
        skip=["expanded"],
    ),
    Op("iterate", lambda _, x: list(x), [normal(3, 2), normal(3)], errors=[normal()], tolerance=0),
]
