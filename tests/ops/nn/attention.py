"""Attention. test_attention.py has the sizes that take several blocks."""

import numpy as np

from ops import Op, functional, mask, normal, sample, values

HEADS = (normal(2, 4, 5, 8), normal(2, 4, 7, 8), normal(2, 4, 7, 3))
ALIKE = (normal(2, 3, 6, 4),) * 3
ONE_BLIND_QUERY = values(np.arange(5)[:, None] > np.arange(7), dtype="bool")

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
]
