"""Top-level functions that PyTorch also keeps in a module of this name."""

import steppe

__all__ = """atleast_1d atleast_2d atleast_3d block_diag broadcast_shapes broadcast_tensors
    cartesian_prod cdist einsum istft meshgrid norm split stft tensordot unique unique_consecutive
    unravel_index""".split()

globals().update({name: getattr(steppe, name) for name in __all__})
