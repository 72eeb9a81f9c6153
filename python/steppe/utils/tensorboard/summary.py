"""Makes TensorBoard's `Summary` messages."""

# mypy: disable-error-code="import-not-found, import-untyped"
import io
import math
import wave
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.util.tensor_util import make_tensor_proto

import steppe
from steppe.utils.tensorboard._arrays import Array, as_array, as_images, encoded, tiled

# TensorFlow's buckets, each a tenth wider than the last.
_POSITIVE_EDGES = 1e-12 * 1.1 ** np.arange(774)
_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], [0], _POSITIVE_EDGES])


def _summary(tag: str, **fields: Any) -> Any:
    return Summary(value=[Summary.Value(tag=tag, **fields)])


def _for_plugin(plugin: str, tag: str, value: Any, content: bytes = b"") -> Any:
    data = SummaryMetadata.PluginData(plugin_name=plugin, content=content)
    return _summary(
        tag, tensor=make_tensor_proto(value), metadata=SummaryMetadata(plugin_data=data)
    )


def scalar(
    name: str, tensor: Any, *, new_style: bool = False, double_precision: bool = False
) -> Any:
    """One number. It is kept as float32, unless both options are set."""
    array = as_array(tensor)
    if array.size != 1:
        raise ValueError(f"add_scalar: expected one number for {name!r}, not shape {array.shape}")
    if not new_style:
        return _summary(name, simple_value=float(array.item()))
    dtype = np.float64 if double_precision else np.float32
    return _for_plugin("scalars", name, array.reshape(()).astype(dtype))


def tensor_proto(tag: str, tensor: Any) -> Any:
    """A whole tensor."""
    return _for_plugin("tensor", tag, as_array(tensor))


def text(tag: str, text: str) -> Any:
    """Markdown."""
    if not isinstance(text, str):
        raise TypeError(f"add_text: expected a string, but got {type(text).__name__}")
    return _for_plugin("text", f"{tag}/text_summary", [text.encode()])


def histogram_raw(
    name: str,
    min: float,
    max: float,
    num: int,
    sum: float,
    sum_squares: float,
    bucket_limits: Any,
    bucket_counts: Any,
) -> Any:
    """A histogram that has been counted. A bucket's limit is its upper edge."""
    limits, counts = as_array(bucket_limits).tolist(), as_array(bucket_counts).tolist()
    if len(limits) != len(counts):
        raise ValueError(f"add_histogram_raw: got {len(limits)} limits for {len(counts)} counts")
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    fields = {key: float(value) for key, value in totals.items()}
    return _summary(name, histo={**fields, "bucket_limit": limits, "bucket": counts})


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> Any:
    """`bins` is "tensorflow", or what `numpy.histogram` takes."""
    array = as_array(values).astype(np.float64).ravel()
    is_default = isinstance(bins, str) and bins == "tensorflow"
    counts, edges = np.histogram(array, _EDGES if is_default else bins)
    if not counts.any():
        raise ValueError(f"add_histogram: no value of {name!r} lies in a bucket")
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    first, last = np.flatnonzero(counts)[[0, -1]]
    # An empty bucket in front gives the first one its lower edge.
    limits, counts = edges[first : last + 2], np.append(0, counts[first : last + 1])
    totals = array.min(), array.max(), array.size, array.sum(), np.square(array).sum()
    return histogram_raw(name, *totals, limits, counts)


def _picture_summary(tag: str, picture: Any, data: bytes) -> Any:
    sizes = {"height": picture.height, "width": picture.width, "colorspace": len(picture.mode)}
    return _summary(tag, image={**sizes, "encoded_image_string": data})


def image_boxes(
    tag: str,
    tensor_image: Any,
    tensor_boxes: Any,
    rescale: float = 1,
    dataformats: str = "CHW",
    labels: Sequence[str] | None = None,
) -> Any:
    """A picture with a rectangle for each (left, top, right, bottom)."""
    from PIL import Image, ImageDraw

    images, boxes = as_images(tensor_image, dataformats), as_array(tensor_boxes).tolist()
    if labels is not None and len(labels) != len(boxes):
        raise ValueError(f"add_image_with_boxes: got {len(labels)} labels for {len(boxes)} boxes")
    picture = Image.fromarray(tiled(images, min(len(images), 8)))
    pen = ImageDraw.Draw(picture)
    for index, box in enumerate(boxes):
        pen.rectangle(box, outline="red", width=2)
        if labels is not None:
            pen.text((box[0] + 3, box[1] + 2), labels[index], fill="red")
    size = int(picture.width * rescale), int(picture.height * rescale)
    picture = picture.resize(size, Image.Resampling.LANCZOS)
    return _picture_summary(tag, picture, encoded(picture))


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> Any:
    """A picture, or a batch of them in rows of eight."""
    return image_boxes(tag, tensor, [], rescale, dataformats)


def video(tag: str, tensor: Any, fps: float = 4) -> Any:
    """Clips of shape (N, T, C, H, W), side by side in one GIF."""
    from PIL import Image

    clips = as_images(tensor, "NTCHW", "TNHWC")
    columns = math.ceil(math.sqrt(clips.shape[1]))
    first, *rest = (Image.fromarray(tiled(frames, columns)) for frames in clips)
    data = encoded(first, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return _picture_summary(tag, first, data)


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> Any:
    """One channel of samples from -1 to 1."""
    samples = as_array(tensor).squeeze()
    if samples.ndim != 1:
        raise ValueError(f"add_audio: expected one channel, but got shape {samples.shape}")
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    sizes = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
    data = {"encoded_audio_string": file.getvalue(), "content_type": "audio/wav"}
    return _summary(tag, audio=sizes | data)


def pr_curve(
    tag: str, labels: Any, predictions: Any, num_thresholds: int = 127, weights: Any = None
) -> Any:
    """Precision and recall at evenly spaced thresholds."""
    from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

    truth, scores = as_array(labels).astype(np.float64).ravel(), as_array(predictions).ravel()
    weight = 1.0 if weights is None else as_array(weights).ravel()
    buckets = np.floor(scores.clip(0, 1) * (num_thresholds - 1)).astype(np.int64)

    def from_each_threshold(amounts: Array) -> Array:
        return np.bincount(buckets, amounts * weight, num_thresholds)[::-1].cumsum()[::-1]

    hits, false_alarms = from_each_threshold(truth), from_each_threshold(1 - truth)
    precision, recall = hits / np.maximum(hits + false_alarms, 1e-7), hits / max(hits[0], 1e-7)
    rows = hits, false_alarms, false_alarms[0] - false_alarms, hits[0] - hits, precision, recall
    content = PrCurvePluginData(num_thresholds=num_thresholds).SerializeToString()
    return _for_plugin("pr_curves", tag, np.array(rows, np.float32), content)


def custom_scalars(layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> Any:
    """Charts of several tags, as `{category: {title: ["Multiline" or "Margin", tags]}}`."""
    from tensorboard.plugins.custom_scalar import layout_pb2, metadata

    message = layout_pb2.Layout()
    for title, charts in layout.items():
        category = message.category.add(title=title)
        for name, (kind, tags) in charts.items():
            chart = category.chart.add(title=name)
            if kind == "Margin":
                value, lower, upper = tags
                chart.margin.series.add(value=value, lower=lower, upper=upper)
            else:
                chart.multiline.tag.extend(tags)
    tag = metadata.CONFIG_SUMMARY_TAG
    return _for_plugin(metadata.PLUGIN_NAME, tag, message.SerializeToString())


def hparams(
    hparam_dict: Mapping[str, Any],
    metric_dict: Mapping[str, Any],
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Any, Any, Any]:
    """The summaries of an experiment, of its session's start and of its end."""
    from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

    if not isinstance(hparam_dict, Mapping) or not isinstance(metric_dict, Mapping):
        raise TypeError("hparams: expected a dict of hyperparameters and a dict of metrics")
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": tag}} for tag in metric_dict])
    start = plugin_data_pb2.SessionStartInfo()
    for name, value in hparam_dict.items():
        if isinstance(value, (steppe.Tensor, np.generic)):
            value = value.item()
        if value is None:
            continue
        if isinstance(value, str):
            kind, start.hparams[name].string_value = "STRING", value
        elif isinstance(value, bool):
            kind, start.hparams[name].bool_value = "BOOL", value
        elif isinstance(value, (int, float)):
            kind, start.hparams[name].number_value = "FLOAT64", value
        else:
            raise ValueError(
                f"hparams: expected a number, a string or a bool for {name!r}, but got {value!r}"
            )
        info = experiment.hparam_infos.add(name=name, type=f"DATA_TYPE_{kind}")
        if domain := (hparam_domain_discrete or {}).get(name):
            info.domain_discrete.extend(domain)

    def holding(tag: str, **part: Any) -> Any:
        data = plugin_data_pb2.HParamsPluginData(**part)
        return _summary(tag, metadata=metadata.create_summary_metadata(data))

    return (
        holding(metadata.EXPERIMENT_TAG, experiment=experiment),
        holding(metadata.SESSION_START_INFO_TAG, session_start_info=start),
        holding(metadata.SESSION_END_INFO_TAG, session_end_info={"status": "STATUS_SUCCESS"}),
    )
