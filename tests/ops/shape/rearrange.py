"""Diagonals, triangles, repeats, shifts, and views with strides of their own."""

from ops import ALL, NUMBERS, Op, function, method, normal, sample, values

from .view import DTYPES, view

X = normal(2, 3, 4)
MATRIX = normal(4, 19)
COUNTS = values([2, 0, 3], dtype="int64")
TRIANGLES = [MATRIX, (X, 1), (X, -1), (MATRIX, 100), (MATRIX, -100), normal(1, 1)]


def moves(name, samples, errors=(), call=None, dtypes=DTYPES, **options):
    return Op(name, call or function(name), samples, dtypes, errors, tolerance=0, **options)


def reshapes_in_place(name, samples, errors):
    def call(_, x, *args):
        y = x * 2
        assert getattr(y, name)(*args) is y
        return y

    return moves(name, samples, errors, call)


OPS = [
    view(
        "diagonal",
        [MATRIX, (MATRIX, 2), (MATRIX, -3), (MATRIX, 50), (X, 1, -1, 0), sample(X, dim1=1, dim2=2)],
        [normal(3), (X, 0, 1, 1), (X, 0, 0, 3)],
    ),
    moves(
        "diag_embed",
        [X, (normal(3), 2), (X, -1, 2, 0), (X, 0, 1, 3)],
        [(X, 0, 1, 1), (X, 0, 0, 4)],
    ),
    moves("diag", [normal(5), (normal(3), -2), MATRIX, (MATRIX, 17)], [X, normal()], dtypes=ALL),
    Op("trace", function("trace"), [MATRIX], NUMBERS, [X, normal(3)]),
    *(moves(name, TRIANGLES, [normal(3)], dtypes=ALL) for name in ("tril", "triu")),
    *(
        # PyTorch writes to an expanded tensor here without a word.
        moves(name, TRIANGLES, [normal(3)], method(name), inplace=True, skip=["expanded"])
        for name in ("tril_", "triu_")
    ),
    moves("repeat", [(X, 2, 1, 3), (normal(3), (2, 2)), (X, 1, 0, 1)], [(X, 2)], method("repeat")),
    moves("tile", [(X, (2,)), (X, (2, 1, 1, 2)), (X, ())], [(X, (-1,))]),
    moves(
        "repeat_interleave",
        [
            (X, 2),
            (X, 3, 1),
            (X, 0, -1),
            (X, COUNTS, 1),
            sample(normal(3), COUNTS, output_size=5),
            (X, values([2], dtype="int32"), 0),
        ],
        [(X, -1), (X, 2, 3), (X, COUNTS, 0), (normal(2), values([1, -1], dtype="int64"))],
    ),
    # steppe takes a 0-d count too.
    moves(
        "repeat_interleave.indices",
        [COUNTS],
        call=function("repeat_interleave"),
        skip=["degenerate"],
    ),
    moves(
        "roll",
        [(X, 1, 1), (X, -7), (X, (1, -9), (0, 2)), (X, 0, 0)],
        [(X, (1, 2)), (X, 1, (0, 1)), (X, 1, 3)],
    ),
    moves(
        "broadcast_tensors",
        [(X, normal(3, 1), normal()), (normal(2, 1), normal(3))],
        [(X, normal(3))],
    ),
    moves(
        "broadcast_shapes",
        [((2, 1), (3,), ()), (4, (0, 1)), ()],
        [((2,), (3,))],
        lambda t, *shapes: list(t.broadcast_shapes(*shapes)),
    ),
    view("broadcast_to", [(normal(3, 1), (2, 3, 4))], [(X, (3, 4))]),
    moves(
        "meshgrid",
        [
            sample(normal(2), normal(3), indexing="ij"),
            sample([normal(2), normal(3), normal()], indexing="xy"),
            sample(normal(2), indexing="xy"),
        ],
        [
            sample(X, indexing="ij"),
            sample(normal(2), indexing="yx"),
            sample(normal(2), COUNTS, indexing="ij"),
        ],
    ),
    *(
        moves(name, [normal(3), normal(), X, (normal(2, 3), normal()), ([normal(2)],)])
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ),
    *(
        moves(
            name,
            [([X, X],), ([normal(3), normal(3)],), ([normal()] * 2,), ([MATRIX] * 2,)],
            [([],), ([X, MATRIX],)],
        )
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ),
    moves("concatenate", [([X, X], 1)]),
    view("swapaxes", [(X, 0, -1)], [(X, 0, 3)]),
    view("ravel", [X]),
    view(
        "tensor_split",
        [(X, 3, 2), (X, 5), (X, [1, 3], -1), (X, [3, -2, 9], 2), (X, [])],
        [(X, 0), (X, 2, 3), (normal(), 1)],
    ),
    view(
        "unfold",
        [(MATRIX, 1, 4, 3), (X, 0, 2, 1), (X, 1, 1, 2), (normal(9), 0, 3, 1), (normal(9), 0, 2, 4)],
        [(X, 0, 3, 1), (X, 0, 1, 0), (X, 3, 1, 1)],
    ),
    view(
        "as_strided",
        [(X, (2, 2), (1, 2)), (X, (3, 3), (1, 1), 2), (X, (2, 3), (0, 2), 1), (X, (), ())],
        [(X, (5, 5), (5, 1)), (X, (2,), (-1,)), (X, (2,), (1, 1)), (X, (2,), (1,), -1)],
        skip=["degenerate"],  # PyTorch grows an empty storage
    ),
    *(
        moves(
            f"view.{dtype}",
            [X],
            call=lambda t, x, dtype=dtype: x.view(getattr(t, dtype)),
            skip=["degenerate"],  # the strides of an empty tensor differ
        )
        for dtype in ("int32", "int64", "uint8")
    ),
    reshapes_in_place("t_", [MATRIX], [X]),
    reshapes_in_place("transpose_", [(X, 0, -1)], [(X, 0, 3)]),
    reshapes_in_place("squeeze_", [normal(2, 1, 3), (normal(1, 3, 1), 0)], [(X, 3)]),
    reshapes_in_place("unsqueeze_", [(X, 1), (X, -1)], [(X, 4)]),
    Op("row_stack", function("row_stack"), [([normal(5), normal(2, 5)],)], tolerance=0),
]
