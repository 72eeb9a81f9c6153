"""What a loader's worker process knows about itself."""

from steppe.utils.data._worker_info import WorkerInfo as WorkerInfo
from steppe.utils.data._worker_info import get_worker_info as get_worker_info
