"""Tensors that are put together from the parts of others, or laid out anew."""

from ops import DEVICE, WIDE_FLOATS, Op, function, indices, mask, method, normal, sample, values

from .factory import typed, untyped, zeroed

X, MATRIX = normal(4, 6, 2), normal(4, 5)
DTYPES = ("float32", "float64", "bfloat16", "int64", "bool")
PLACES = values([[3, -1], [0, 7]], dtype="int64")


def moves(name, samples, errors=(), call=None, **options):
    return Op(name, call or function(name), samples, DTYPES, errors, tolerance=0, **options)


def repacks(name, samples, errors):
    """The result is dense, whatever the input's layout."""
    return moves(name, samples, errors, skip=["strides"])


def in_place(name, samples, errors=(), **options):
    return moves(name, samples, errors, method(name), inplace=True, **options)


def on_a_copy(name, samples, errors=(), record=None, **options):
    def call(t, x, *args):
        return getattr(x.clone(memory_format=t.contiguous_format), name)(*args)

    return moves(record or name, samples, errors, call, **options)


OPS = [
    repacks("select_scatter", [(X, normal(4, 2), 1, -2)], [(X, normal(2), 1, 0)]),
    repacks("slice_scatter", [(X, normal(4, 2, 2), 1, 1, 5, 2), (X, X)], [(X, normal(2))]),
    repacks("diagonal_scatter", [(MATRIX, normal(4)), (X, normal(6, 1), 1, 0, 2)], [(MATRIX, X)]),
    moves("block_diag", [(MATRIX, normal(3), normal(), normal(2, 0))], [(X,)]),
    moves("cartesian_prod", [(normal(3), normal(2), normal(4)), normal(3)], [(MATRIX, normal(2))]),
    moves(
        "combinations", [normal(5), (normal(5), 3, True), (normal(2), 3)], [MATRIX, (normal(3), -1)]
    ),
    moves("fill", [(X, 1)]),
    moves("constant_pad_nd", [(X, (1, 2, -1, 0), 1)], [(X, (1,))]),
    moves("fliplr", [X], [normal(3)]),
    moves("flipud", [X], [normal()]),
    moves(
        "rot90", [X, (X, 2), (X, -1, (2, 0)), (X, 4)], [(X, 1, (1, -2)), (X, 1, (0, 3)), normal(3)]
    ),
    moves("diagflat", [normal(2, 3), (normal(3), -2)]),
    *(
        moves(name, [(X, 2), (X, [1, 3])], [(X, 5), (X, 0), (normal(), 1)])
        for name in ("hsplit", "vsplit", "dsplit")
    ),
    moves("split_with_sizes", [(X, [1, 0, 5], 1)], [(X, [1, 2])]),
    repacks(
        "put", [(X, PLACES, normal(4))], [(X, PLACES, normal(3)), (normal(3), PLACES, normal(4))]
    ),
    Op(
        "put_",
        method("put_"),
        [(X, indices(9, high=5), normal(9), True)],
        WIDE_FLOATS,
        inplace=True,
        skip=["expanded"],
    ),
    in_place(
        "fill_diagonal_",
        [(MATRIX, 1), (normal(3, 3, 3), 0)],
        [(X, 1)],
        skip=["expanded"],
    ),
    on_a_copy("fill_diagonal_", [(normal(9, 3), 1, True)], record="fill_diagonal_.wrap"),
    on_a_copy("swapdims_", [(X, 0, 2)]),
    on_a_copy("swapaxes_", [(X, 0, 1)]),
    on_a_copy("resize_", [(X, (3, 5)), (X, 2, 2)], [(X, (-1,))], skip=["gradients", "degenerate"]),
    on_a_copy("resize_as_", [(X, MATRIX)], skip=["gradients", "degenerate"]),
    Op(
        "nonzero_static",
        function("nonzero_static"),
        [sample(mask(4, 5), size=n, fill_value=7) for n in (3, 30)],
        ["bool"],
        [sample(mask(3), size=-1)],
    ),
    Op(
        "unravel_index",
        function("unravel_index"),
        [(indices(3, 7, high=60), (3, 4, 5))],
        ["int64"],
        skip=["strides"],
    ),
    *(
        Op(
            name,
            function(name),
            [untyped(4, 6), untyped(5, 3, -1), untyped(0, 2)],
            ["int64"],
            [untyped(-1, 2)],
        )
        for name in ("tril_indices", "triu_indices")
    ),
    Op(
        "logspace",
        function("logspace"),
        [typed(-2, 2, 17), typed(0, 3, 4, 2), typed(1, 2, 1)],
        errors=[typed(0, 1, -1)],
    ),
    Op("scalar_tensor", function("scalar_tensor"), [typed(1), sample(2, device=DEVICE)], DTYPES),
    Op(
        "empty_strided",
        zeroed(function("empty_strided")),
        [typed((2, 3), (1, 4))],
        DTYPES,
        [typed((2, 3), (1,)), typed((2,), (-1,))],
    ),
    Op("new_empty_strided", zeroed(method("new_empty_strided")), [(X, (2, 3), (1, 2))], DTYPES),
    Op(
        "empty_permuted",
        zeroed(function("empty_permuted")),
        [typed((2, 3, 4), (2, 0, 1))],
        DTYPES,
        [typed((2, 3), (0, 0)), typed((2, 3), (0,))],
    ),
]
