"""Attention. test_attention.py has the sizes that take several blocks."""

import numpy as np

from ops import WIDE_FLOATS, Op, functional, mask, normal, sample, values

HEADS = (normal(2, 4, 5, 8), normal(2, 4, 7, 8), normal(2, 4, 7, 3))
ALIKE = (normal(2, 3, 6, 4),) * 3
ONE_BLIND_QUERY = values(np.arange(5)[:, None] > np.arange(7), dtype="bool")
PROJECTIONS = [normal(12, 4), normal(12), normal(4, 4), normal(4)]
CROSS = (normal(3, 2, 4), normal(5, 2, 4), normal(5, 2, 4), PROJECTIONS)


def multi_head(t, query, key, value, weights, bias_kv=(None, None), zero=False, **options):
    result = t.nn.functional.multi_head_attention_forward(
        query, key, value, 4, 2, *weights[:2], *bias_kv, zero, 0.0, *weights[2:], **options
    )
    return [each for each in result if each is not None]


OPS = [
    Op(
        "scaled_dot_product_attention",
        functional("scaled_dot_product_attention"),
        [
            HEADS,
            sample(*HEADS, is_causal=True, scale=0.5),
            sample(*HEADS, scale=-1.0),
            (*HEADS, mask(2, 1, 5, 7)),
            (*HEADS, ONE_BLIND_QUERY),
            (*HEADS, normal(5, 7)),
            (*HEADS, normal(2, 1, 1, 7)),
            sample(HEADS[0], normal(2, 2, 7, 8), normal(2, 2, 7, 3), enable_gqa=True),
            sample(HEADS[0], normal(2, 2, 7, 8), normal(2, 4, 7, 3), enable_gqa=True),
            (normal(4, 1, 8), normal(2, 1, 7, 8), normal(3, 1, 1, 7, 3)),
            (normal(5, 8), normal(7, 8), normal(7, 3)),
            (normal(2, 1), normal(1, 1), normal(1, 1)),
        ],
        errors=[
            (normal(5, 8), normal(7, 4), normal(7, 3)),
            (normal(5, 8), normal(7, 8, dtype="float64"), normal(7, 3)),
            (HEADS[0], normal(2, 2, 7, 8), normal(2, 2, 7, 3)),
            sample(HEADS[0], normal(2, 3, 7, 8), normal(2, 3, 7, 3), enable_gqa=True),
            (*HEADS, mask(5, 6)),
            sample(*HEADS, mask(5, 7), is_causal=True),
        ],
    ),
    Op(
        "scaled_dot_product_attention.fused",  # in PyTorch too, which changes the result's strides
        functional("scaled_dot_product_attention"),
        [
            ALIKE,
            sample(*ALIKE, is_causal=True),
            (*ALIKE, mask(2, 1, 6, 6)),
            (*ALIKE, mask(3, 6, 6)),
            (normal(3, 6, 4),) * 3,
            (*(normal(3, 6, 4),) * 3, mask(3, 6, 6)),
            sample(ALIKE[0], normal(2, 1, 9, 4), normal(2, 1, 9, 4), enable_gqa=True),
        ],
    ),
    Op(
        "multi_head_attention_forward",
        multi_head,
        [
            CROSS,
            sample(*CROSS, need_weights=False, attn_mask=normal(4, 3, 5)),
            sample(*CROSS, [normal(1, 1, 4)] * 2, True, key_padding_mask=mask(2, 5)),
            sample(*CROSS, static_k=normal(4, 6, 2), static_v=normal(4, 6, 2)),
            sample(*[normal(3, 4)] * 3, PROJECTIONS, average_attn_weights=False),
        ],
        dtypes=WIDE_FLOATS,  # each of its ops rounds its own result
        errors=[sample(*CROSS, attn_mask=normal(3, 4)), sample(*CROSS, is_causal=True)],
        skip={"degenerate"},  # PyTorch answers a bad rank with an AssertionError
    ),
]
