"""Pooling. test_pool.py tries many more geometries."""

import math

from ops import WIDE_FLOATS, Op, functional, indices, normal, positive, sample, uniform


def pool_and_unpool(rank):
    def call(t, x, *options, **keywords):
        F = t.nn.functional
        pooled = getattr(F, f"max_pool{rank}d")(x, *options, return_indices=True)
        return getattr(F, f"max_unpool{rank}d")(*pooled, *options, **keywords)

    return call


def global_pool(name, reduce):
    """PyTorch has no global pooling, so a reduction stands in for it."""

    def call(t, x, *args):
        if hasattr(t.nn.functional, name):
            return getattr(t.nn.functional, name)(x, *args)
        return reduce(x, *args, dim=tuple(range(2, x.dim())), keepdim=True)

    return call


def records(rank):
    size = [(19,), (5, 6), (3, 4, 5)][rank - 1]
    batch, single = normal(2, 3, *size), normal(2, *size)
    uneven = (3, 2, 2)[:rank]
    bad_inputs = [normal(*size), normal(1, 1, 1, *size), normal(1, 1, *size[1:], 0)]
    window_errors = [
        *((bad, 1) for bad in bad_inputs),
        (batch, 0),
        (batch, 20),
        (batch, (2,) * 4),
        (batch, 2, 0),
        (batch, 2, 1, 2),
        (batch, 2, 1, -1),
    ]
    adaptive_samples = [(batch, uneven), (single, 2), (batch, 1), (single, (7,) * rank)]
    adaptive_errors = [(bad_inputs[2], 2), (batch, -1)]
    yield Op(
        f"max_pool{rank}d",
        functional(f"max_pool{rank}d"),
        [
            (batch, 3, 2, 1),
            (batch, size),
            sample(batch, 2, stride=uneven, dilation=2, ceil_mode=True, return_indices=True),
        ],
        errors=[*window_errors, sample(batch, 2, dilation=0)],
        tolerance=0,
    )
    yield Op(
        f"max_pool{rank}d_unbatched",
        functional(f"max_pool{rank}d"),
        [(single, 2)],
        tolerance=0,
        skip={"channels_last"} if rank == 3 else (),  # PyTorch refuses it; steppe need not
    )
    yield Op(
        f"avg_pool{rank}d",
        functional(f"avg_pool{rank}d"),
        [
            (batch, 3, 2, 1),
            (single, 2),
            (batch, size),
            sample(batch, 3, uneven, 1, ceil_mode=True, count_include_pad=False),
            *([sample(single, 2, divisor_override=3)] if rank > 1 else []),
        ],
        # PyTorch has no 16-bit avg_pool3d on the CPU.
        dtypes=("float32", "float64") + (("float16", "bfloat16") if rank < 3 else ()),
        errors=window_errors + ([sample(batch, 2, divisor_override=0)] if rank > 1 else []),
    )
    sizes = positive(2, 3, *size)
    yield Op(
        f"lp_pool{rank}d",
        functional(f"lp_pool{rank}d"),
        [
            (batch, 2, 3, 2),
            (single, 4, 2),
            (batch, 1, 2),
            (batch, 2, size if rank > 1 else size[0]),
            (sizes, 3, 3, uneven, True),
            (sizes, 2.5, 2),
            (sizes, -1, 2),
            (batch, math.inf, 2),
            (batch, -math.inf, 2, 1),
        ],
        dtypes=WIDE_FLOATS,  # PyTorch rounds each step to 16 bits
        errors=[(batch, 0, 2), (batch, 2, 0), (batch, 2, 20), (batch, 2, 2, 0)],
    )
    yield Op(
        f"max_unpool{rank}d",
        pool_and_unpool(rank),
        [(normal(2, 3, *(4,) * rank), 2), sample(batch, 2, 2, 1, output_size=size)],
        errors=[sample(batch, 2, output_size=(40,) * rank), sample(batch, 2, output_size=(4,) * 6)],
        tolerance=0,
    )
    yield Op(
        f"max_unpool{rank}d_of_any_indices",
        functional(f"max_unpool{rank}d"),
        [(normal(2, *(1,) * rank), indices(2, *(1,) * rank, high=2), 2)],
        errors=[
            (batch, indices(2, 3, *size, low=500, high=501), 2),
            (batch, indices(2, 3, *size, low=-1, high=0), 2),
            (batch, indices(2, 3, *size, high=2, dtype="int32"), 2),
            (batch, indices(1, 3, *size, high=2), 2),
        ],
        tolerance=0,
    )
    yield Op(
        f"adaptive_max_pool{rank}d",
        functional(f"adaptive_max_pool{rank}d"),
        [*adaptive_samples, sample(batch, 2, return_indices=True)],
        errors=adaptive_errors,
        tolerance=0,
    )
    yield Op(
        f"adaptive_avg_pool{rank}d",
        functional(f"adaptive_avg_pool{rank}d"),
        adaptive_samples + ([(batch, (2, None, 3)[:rank])] if rank > 1 else []),
        errors=adaptive_errors,
    )


OPS = [op for rank in (1, 2, 3) for op in records(rank)]
OPS += [
    Op(
        name,
        global_pool(name, reduce),
        [(normal(2, 3, 4, 5), *args), (normal(2, 3, 2, 1, 3, 2), *args)],
        skip={"strides", "degenerate"},  # a reduction's are not those of pooling
    )
    for name, reduce, args in [
        ("global_avg_pool", lambda x, **over: x.mean(**over), ()),
        ("global_max_pool", lambda x, **over: x.amax(**over), ()),
        ("global_lp_pool", lambda x, p, **over: x.norm(p, **over), (3,)),
    ]
]
OPS += [
    *(
        Op(
            f"fractional_max_pool{rank}d",
            functional(f"fractional_max_pool{rank}d"),
            [
                sample(x, 2, 3, None, True, shifts),
                sample(x, (3, 2, 1)[:rank], None, (0.6,) * rank, False, shifts),
                sample(x, 3, 1, None, False, shifts),
            ],
            errors=[(x, 2), (x, 9, 9), (x, 2, 3, None, False, normal(2, 3, 1))],
            skip=["degenerate"],  # PyTorch's Python reads sizes that a 0-d input lacks
        )
        for rank, x in [(2, normal(2, 3, 9, 13)), (3, normal(2, 3, 7, 8, 9))]
        for shifts in [uniform(2, 3, rank, low=0, high=0.99, grad=False)]
    ),
    Op(
        "local_response_norm",
        functional("local_response_norm"),
        [(normal(2, 7, 3, 5), 5, 0.5), (normal(2, 3, 9), 2, 1.0, 0.5, 2.0), (normal(1, 2, 3), 7)],
        errors=[(normal(3, 4), 2)],
    ),
]
