"""Wrappers that programs put around a model to run it on several devices."""

from steppe.nn.parallel import distributed as distributed
from steppe.nn.parallel.data_parallel import DataParallel as DataParallel
from steppe.nn.parallel.data_parallel import data_parallel as data_parallel
from steppe.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel
