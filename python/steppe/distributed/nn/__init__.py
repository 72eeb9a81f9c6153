"""Collectives that autograd goes through."""

from steppe.distributed.nn import functional as functional
from steppe.distributed.nn.functional import all_gather as all_gather
from steppe.distributed.nn.functional import all_reduce as all_reduce
