"""Ops that make tensors."""

from ops import ALL, DEVICE, DTYPE, FLOATS, NUMBERS, Op, function, method, normal, sample

IMAGES = normal(2, 5, 3, 4)


def typed(*args):
    return sample(*args, dtype=DTYPE, device=DEVICE)


def untyped(*args):
    return sample(*args, device=DEVICE)


def zeroed(call):
    """Makes the result of an `empty` comparable."""
    return lambda *args, **kwargs: call(*args, **kwargs).zero_()


SIZES = [typed(3, 37), typed((2, 0)), typed(()), untyped([5])]
BAD_SIZES = [typed(-1), typed(2, 1.5), typed(2**40, 2**40)]
MODELS = [IMAGES, sample(normal(3, 4), dtype=DTYPE)]


def linspace_by_definition(t, start, end, steps, **options):
    """PyTorch rounds the step, and so misses a zero in the middle."""
    last = max(steps - 1, 1)
    return t.tensor([(start * (last - i) + end * i) / last for i in range(steps)], **options)


OPS = [
    Op("empty", zeroed(function("empty")), SIZES, ALL, BAD_SIZES),
    *(Op(name, function(name), SIZES, ALL, BAD_SIZES) for name in ("zeros", "ones")),
    Op(
        "full",
        function("full"),
        [typed((3, 37), 2), typed((), 1.5), *(untyped((2,), value) for value in (1, 0.5, True))],
        ALL,
        [typed((-1,), 2)],
        tolerance=0,
    ),
    Op("full.overflow", function("full"), [typed((2,), 127)], ["int8"], [typed((2,), 300)]),
    Op("empty_like", zeroed(function("empty_like")), MODELS, ALL),
    *(Op(name, function(name), MODELS, ALL) for name in ("zeros_like", "ones_like")),
    Op("full_like", function("full_like"), [(IMAGES, 3), (normal(4), 2.5)], ALL),
    Op("new_empty", zeroed(method("new_empty")), [(IMAGES, (2, 3))], ALL),
    *(
        Op(name, method(name), [(IMAGES, 2, 3), (IMAGES, (4,))], ALL)
        for name in ("new_zeros", "new_ones")
    ),
    Op("new_full", method("new_full"), [(IMAGES, (2, 3), 7)], ALL),
    Op(
        "arange",
        function("arange"),
        [typed(37), typed(2, 2), typed(9, 0, -2), untyped(5), untyped(0, 1, 0.1), untyped(2.5)],
        NUMBERS,
        [typed(0, 5, 0), typed(5, 0), typed(0, float("inf")), typed(float("nan"))],
    ),
    Op("arange.large", function("arange"), [typed(2**53 + 1, 2**53 + 20, 3)], ["int64"]),
    Op(
        "linspace",
        function("linspace"),
        [typed(-1, 3, 37), typed(2, 5, 1), typed(0, 1, 0), untyped(5, 0, 6)],
        FLOATS,
        [typed(0, 1, -1)],
        definition=linspace_by_definition,
    ),
    Op("eye", function("eye"), [typed(3), typed(2, 5), typed(5, 2), typed(0)], ALL, [typed(-1)]),
    Op(
        "tensor",
        function("tensor"),
        [
            typed([[1, 2, 3], [4, 5, 6]]),
            typed(3),
            *map(untyped, ([], [[], []], [1, 2.5], [True, False], [True, 2], (1, 2), range(3))),
        ],
        ALL,
        [typed([[1, 2], [3]]), typed([1, [2]]), typed("text")],
        tolerance=0,
    ),
    Op("new_tensor", method("new_tensor"), [(normal(3), [[1, 0], [3, 4]])], ALL, tolerance=0),
]
