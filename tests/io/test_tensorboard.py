"""Each log is written by steppe and by PyTorch, and TensorBoard reads both back."""

import inspect
import io
import subprocess
import sys

import numpy as np
import pytest
import torch.utils.tensorboard
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

import steppe
from steppe.utils.tensorboard import SummaryWriter

WRITERS = {steppe: SummaryWriter, torch: torch.utils.tensorboard.SummaryWriter}
VALUES = np.random.default_rng(0).normal(size=(10, 3, 6, 5)).astype(np.float32)


def read(folder):
    return [
        (str(path.parent.relative_to(folder)), event.step, value)
        for path in sorted(folder.rglob("events.*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
    ]


def content(value):
    kind = value.WhichOneof("value")
    if kind == "image":
        return np.array(Image.open(io.BytesIO(value.image.encoded_image_string)))
    if kind == "histo":
        h = value.histo
        return np.array([h.min, h.max, h.num, h.sum, h.sum_squares, *h.bucket_limit, *h.bucket])
    return make_ndarray(value.tensor) if kind == "tensor" else getattr(value, kind or "metadata")


LOGS = {
    "scalar": lambda w, x: [
        w.add_scalar("a/b c", v, 3) for v in (1, 2.5, np.int8(3), x.sum(0)[0, 0, :1])
    ],
    "double": lambda w, x: w.add_scalar("a", 0.1, new_style=True, double_precision=True),
    "scalars": lambda w, x: w.add_scalars("a/b", {"one": 1, "two": x.max()}, 2),
    "text": lambda w, x: w.add_text("a", "é | *b*", 1),
    "tensor": lambda w, x: w.add_tensor("a", x[0]),
    "histogram": lambda w, x: w.add_histogram("a", x.requires_grad_(), 1),
    "bins": lambda w, x: w.add_histogram("a", x.bfloat16().float(), bins="auto"),
    "max_bins": lambda w, x: w.add_histogram("a", x, max_bins=100),
    "raw": lambda w, x: w.add_histogram_raw("a", 0, 2, 3, 4, 5, [1, 2], [1, 2]),
    "image": lambda w, x: w.add_image("a", x[0]),
    "grey": lambda w, x: w.add_image("a", (x[0, 0].abs() * 50).byte(), dataformats="WH"),
    "images": lambda w, x: w.add_images("a", x[:, :1]),
    "channels_last": lambda w, x: w.add_images("a", x[:3].movedim(1, 3), dataformats="NHWC"),
    "audio": lambda w, x: w.add_audio("a", x.flatten().tanh(), sample_rate=8000),
    "pr_curve": lambda w, x: w.add_pr_curve("a", x[0] > 0, (x[0] + x[1]).sigmoid(), 1, 11),
    "layout": lambda w, x: w.add_custom_scalars(
        {"a": {"b": ["Multiline", ["c", "d"]], "e": ["Margin", ["c", "d", "f"]]}}
    ),
    "hparams": lambda w, x: w.add_hparams({"a": 0.1}, {"b": 2}, {"a": [0.1, 1.0]}, "run", 4),
    "words": lambda w, x: w.add_hparams({"a": "b", "c": None}, {}, run_name="run"),
    "reopened": lambda w, x: [w.close(), w.add_scalar("a", 1)],
}


@pytest.mark.parametrize("name", LOGS)
def test_logs_read_back_as_pytorchs_do(name, tmp_path):
    for library, make in WRITERS.items():
        with make(tmp_path / library.__name__) as writer:
            LOGS[name](writer, library.tensor(VALUES))
    ours, theirs = read(tmp_path / "steppe"), read(tmp_path / "torch")
    assert len(ours) == len(theirs) > 0
    for (*place, value), (*expected_place, expected) in zip(ours, theirs):
        assert (place, value.tag) == (expected_place, expected.tag)
        assert value.metadata.plugin_data == expected.metadata.plugin_data
        got, wanted = content(value), content(expected)
        if isinstance(got, np.ndarray) and got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-6, strict=True)
        elif isinstance(got, float):
            assert got == pytest.approx(wanted)
        else:
            assert np.array_equal(got, wanted)


def test_signatures_are_pytorchs():
    for name, method in vars(SummaryWriter).items():
        if name == "__init__" or (name[0] != "_" and name != "add_graph"):
            both = method, getattr(WRITERS[torch], name)
            ours, theirs = (inspect.signature(f).parameters.values() for f in both)
            assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


def test_hyperparameters_keep_their_types(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_hparams({"a": True, "b": steppe.tensor(2.0), "c": "d"}, {})
    data = read(tmp_path)[1][2].metadata.plugin_data.content
    found = metadata.parse_session_start_info_plugin_data(data).hparams
    assert (found["a"].bool_value, found["b"].number_value, found["c"].string_value) == (
        True,
        2,
        "d",
    )


def test_videos_figures_and_boxes(tmp_path):
    from matplotlib.figure import Figure

    with SummaryWriter(tmp_path) as writer:
        writer.add_video("a", steppe.tensor(VALUES).view(2, 5, 3, 6, 5).bfloat16())
        writer.add_figure("b", Figure((2, 1), 10, facecolor="blue"))
        writer.add_image_with_boxes("c", steppe.zeros(3, 9, 9), steppe.tensor([[1, 1, 7, 7]]))
    clip, figure, boxes = (value for *_, value in read(tmp_path))
    gif = Image.open(io.BytesIO(clip.image.encoded_image_string))
    assert (gif.n_frames, gif.size) == (5, (10, 6))
    assert np.array_equal(content(figure), np.broadcast_to([0, 0, 255], (10, 20, 3)))
    assert content(boxes)[4, :, 0].tolist() == [0, 255, 255, 0, 0, 0, 255, 255, 0]


def test_embeddings_give_pytorchs_files(tmp_path):
    for library, make in WRITERS.items():
        with make(tmp_path / library.__name__) as writer:
            x = library.tensor(VALUES)[..., :5, :].sigmoid().mul(4).round() / 4
            writer.add_embedding(x[:, 0, 0], list("abcdefghij"), x, 3, "a")
            writer.add_embedding(x[:2, 0, 0], [[1, 2], [3, 4]], metadata_header=["a", "b"])
    paths = [p for p in (tmp_path / "torch").rglob("*.*") if not p.name.startswith("events")]
    assert len(paths) == 6
    for path in paths:
        ours = tmp_path / "steppe" / path.relative_to(tmp_path / "torch")
        if path.suffix == ".png":
            assert np.array_equal(Image.open(ours), Image.open(path))
        else:
            assert ours.read_text() == path.read_text()


@pytest.mark.parametrize(
    "log, message",
    [
        (lambda w: w.add_scalar("a", steppe.ones(2)), "one number"),
        (lambda w: w.add_scalar("a", "b"), "expected a tensor"),
        (lambda w: w.add_histogram("a", steppe.ones(0)), "no value"),
        (lambda w: w.add_image("a", steppe.ones(4, 4)), "does not describe"),
        (lambda w: w.add_image("a", steppe.ones(5, 4, 3)), "channels"),
        (lambda w: w.add_hparams({"a": [1]}, {}), "for 'a'"),
        (lambda w: w.add_embedding(steppe.ones(2, 2), ["a"]), "metadata has 1"),
        (lambda w: w.add_graph(steppe.nn.ReLU(), steppe.ones(1)), "TorchScript"),
    ],
)
def test_bad_input_is_named(log, message, tmp_path):
    errors = ValueError, TypeError, NotImplementedError
    with SummaryWriter(tmp_path) as writer, pytest.raises(errors, match=message):
        log(writer)


def test_without_tensorboard_the_error_says_what_to_install():
    program = "import sys; sys.modules['tensorboard'] = None; import steppe.utils.tensorboard"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install tensorboard" in done.stderr
