"""Views, and the ops that join tensors."""

from ops import ALL, Op, function, method, normal, sample

X = normal(2, 3, 4)
# A view does not look at its elements, so three sizes of them are enough.
DTYPES = ("float32", "float64", "uint8")


def view(name, samples, errors=(), call=None, **options):
    call = call or method(name)

    def with_sharing(t, x, *args, **kwargs):
        """The results, and where each starts in the input's memory if it shares that."""
        results = call(t, x, *args, **kwargs)
        start = x.data_ptr() - x.storage_offset() * x.element_size()
        places = [
            piece.storage_offset()
            if piece.data_ptr() - piece.storage_offset() * x.element_size() == start
            else None
            for piece in (results if isinstance(results, tuple) else [results])
            if piece.numel()
        ]
        return results, places

    return Op(name, with_sharing, samples, DTYPES, errors, tolerance=0, **options)


OPS = [
    view("transpose", [(X, 0, -1), (X, 1, 1), (normal(2, 3, 4, 5), 1, 2)], [(X, 0, 3), (X, -4, 0)]),
    view("t", [normal(3, 4), normal(5)], [X]),
    view("T", [normal(3, 4)], call=lambda _, x: x.T, skip=["degenerate"]),  # PyTorch warns on 0-d
    view("mT", [X], [normal(3)], call=lambda _, x: x.mT, skip=["degenerate"]),
    view("permute", [(X, 2, 0, 1), (X, (-1, 1, 0))], [(X, 0, 1), (X, 0, 0, 1), (X, 0, 1, 3)]),
    view(
        "movedim",
        [(X, 0, -1), (X, (0, 2), (1, 0)), (normal(2, 3, 4, 5), 3, 1)],
        [(X, 3, 0), (X, (0, 1), (1,)), (X, (0, 0), (1, 2))],
    ),
    *(
        view(
            name,
            [(X, -1), (X, 6, 4), (X, (2, 3, 2, 2)), (X, 2, 1, -1, 1), (normal(1), ())],
            [(X, 5, 5), (X, -1, -1), (X, 5, -1), (X, -2, -12), (normal(0, 3), 0, -1)],
        )
        for name in ("view", "reshape")
    ),
    view("view_as", [(X, normal(6, 4, grad=False))], [(X, normal(5))]),
    view("flatten", [X, (X, 1), (X, 0, 1), sample(X, start_dim=1, end_dim=1)], [(X, 2, 1), (X, 3)]),
    view("unflatten", [(X, -1, (2, 2)), (X, 1, (1, -1))], [(X, 1, (2, 2)), (X, 3, (1, 1))]),
    view(
        "expand",
        [(normal(3, 1), 2, -1, 4), (normal(1, 3), (5, 3)), (normal(), 2, 3), (normal(1), 0)],
        [(X, 3, 4), (X, 2, 5, 4), (X, -1, 2, 3, 4), (normal(1), -2)],
    ),
    view("expand_as", [(normal(3, 1), normal(2, 3, 4, grad=False))], [(X, normal(5))]),
    view(
        "squeeze",
        [normal(2, 1, 3, 1), (normal(1, 3, 1), -1), (X, 0), (normal(1, 3, 1), (0, 2))],
        [(X, 3), (normal(1, 3), (0, 0))],
    ),
    view("unsqueeze", [(X, 0), (X, -1), (X, 2)], [(X, 4), (X, -5)]),
    view("select", [(X, 1, 2), (X, -1, -4), (normal(3), 0, 1)], [(X, 1, 3), (X, 3, 0)]),
    view(
        "narrow",
        [(X, 1, 1, 2), (X, -1, -3, 2), (X, 0, 2, 0)],
        [(X, 1, 2, 2), (X, 1, 4, 0), (X, 1, 0, -1), (X, 3, 0, 1)],
    ),
    view("unbind", [X, (X, -1), normal(3)], [(X, 3), normal()]),
    view(
        "split",
        [(X, 3, 2), (X, 1), (X, [1, 0, 2], 1), (X, 9)],
        [(X, 0), (X, -1), (X, [1, 2]), (X, [3, -1]), (X, 1, 3)],
    ),
    view("chunk", [(X, 2), (X, 3, 2), (X, 5, 1)], [(X, 0), (X, 2, 3)]),
    view("detach", [X], skip=["finite_differences"]),
    view("as_subclass", [X], call=lambda t, x: x.as_subclass(t.Tensor)),
    Op(
        "cat",
        function("cat"),
        [
            ([normal(2, 3), normal(4, 3)],),
            ([normal(2, 3, 4, 5), normal(2, 2, 4, 5), normal(2, 0, 4, 5)], 1),
            sample((normal(3, 37), normal(3, 1), normal(3, 2)), dim=-1),
            ([normal(0), normal(2, 3)], 1),
            ([normal(3), normal(2, dtype="float64"), normal(2, dtype="int16")],),
            ([X],),
        ],
        ALL,
        [
            ([],),
            ([X, normal(2, 3)],),
            ([X, normal(2, 3, 5)],),
            ([X, X], 3),
            ([normal(), normal()],),
        ],
        tolerance=0,
    ),
    Op(
        "stack",
        function("stack"),
        [([X, X],), ([X, X, X], -1), sample((normal(5), normal(5)), dim=1), ([normal()] * 3,)],
        ALL,
        [([],), ([X, normal(2, 3, 5)],), ([X, X], 4)],
        tolerance=0,
    ),
    view("swapdims", [(X, 0, -1)], [(X, 0, 3)]),
    view("moveaxis", [(X, 0, -1), (X, (0, 1), (2, 0))], [(X, 0, 3)]),
    view("reshape_as", [(X, normal(6, 4, grad=False))], [(X, normal(5))]),
    view("split.function", [(X, 3, 2), (X, [1, 0, 2], 1)], [(X, [1, 2])], call=function("split")),
    Op("concat", function("concat"), [([X, normal(2, 1, 4)], 1)], DTYPES, [([],)], tolerance=0),
]
