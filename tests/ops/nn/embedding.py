"""Looking up rows of a table."""

from ops import Op, functional, indices, normal, sample, values


def shrinking(t, index, weight, **options):
    """Gives the rows and what became of a copy of the table."""
    table = weight.detach().clone()
    return t.nn.functional.embedding(index, table, **options), table


WORDS, STARTS = indices(9, high=6), values([0, 2, 2, 8, 9], dtype="int64")

OPS = [
    Op(
        "embedding",
        functional("embedding"),
        [
            (indices(4, 5, high=6), normal(6, 19)),
            (indices(high=3), normal(3, 2)),
            (indices(0, 2, high=3), normal(3, 2)),
            (indices(9, high=4, dtype="int32"), normal(4, 3)),
        ],
        errors=[
            (indices(2, high=2), normal(3)),
            (normal(2), normal(3, 2)),
            (values([0, 3], dtype="int64"), normal(3, 2)),
            (values([-1], dtype="int64"), normal(3, 2)),
        ],
        skip=["degenerate"],  # the derived inputs would index an empty table
    ),
    Op(
        "embedding_with_altered_gradient",
        functional("embedding"),
        [
            *(sample(indices(3, 7, high=4), normal(4, 5), padding_idx=row) for row in (0, 2, -1)),
            sample(indices(9, high=5), normal(5, 3), scale_grad_by_freq=True),
        ],
        # These options make the gradient differ from the derivative.
        skip=["degenerate", "finite_differences", "second_derivatives"],
    ),
    Op(
        "embedding_with_max_norm",
        shrinking,
        [
            sample(indices(2, 3, high=8), normal(8, 5, grad=False), max_norm=2.0, norm_type=p)
            for p in (2.0, 1.0)
        ],
        skip=["degenerate"],
    ),
    Op(
        "embedding_bag",
        functional("embedding_bag"),
        [
            *(
                sample(*arguments, mode=mode, **options)
                for mode in ("sum", "mean", "max")
                for arguments, options in [
                    ((indices(4, 5, high=6), normal(6, 19)), {}),
                    ((WORDS, normal(6, 83), STARTS), {}),
                    ((WORDS, normal(6, 3), STARTS), {"include_last_offset": True}),
                    ((WORDS, normal(6, 3), STARTS), {"padding_idx": -2}),
                ]
            ),
            sample(WORDS, normal(6, 19), STARTS, mode="sum", per_sample_weights=normal(9)),
        ],
        errors=[
            (WORDS, normal(6, 3)),
            (indices(2, 2, high=2), normal(6, 3), STARTS),
            (values([[0, 6]], dtype="int64"), normal(6, 3)),
            sample(WORDS, normal(6, 3), STARTS, mode="min"),
            sample(WORDS, normal(6, 3), STARTS, per_sample_weights=normal(9)),
        ],
        # As above, and expanded offsets would not end with the input.
        skip=["degenerate", "expanded"],
    ),
]
