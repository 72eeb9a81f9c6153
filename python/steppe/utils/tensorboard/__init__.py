"""Writes logs for TensorBoard, with the `tensorboard` package."""

# mypy: disable-error-code="import-not-found, import-untyped"
try:
    from tensorboard.summary.writer.record_writer import RecordWriter as RecordWriter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "steppe.utils.tensorboard needs TensorBoard. Run `pip install tensorboard`.",
        name=error.name,
    ) from error

from steppe.utils.tensorboard.writer import FileWriter as FileWriter
from steppe.utils.tensorboard.writer import SummaryWriter as SummaryWriter
