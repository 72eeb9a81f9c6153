"""How `multiprocessing` pickles tensors."""

from multiprocessing.reduction import ForkingPickler

from steppe._sharing import rebuild_tensor, reduce_storage, reduce_tensor

__all__ = ["ForkingPickler", "rebuild_tensor", "reduce_storage", "reduce_tensor"]
