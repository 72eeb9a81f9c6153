"""Runs a case in an inference engine, which reads it as an ONNX model."""

import contextlib
import hashlib
import io
import logging
import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Work

from .cases import CASES, Case

EXPORTS = Path(__file__).resolve().parents[2] / ".cache" / "onnx"
OPSET = 23  # the first with attention as one operator, which both engines run fastest

# Both engines would report their use over the network. OpenVINO does so from its converter, which
# it imports if it can. Each process of a run imports this module first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))


def model_path(case: Case) -> Path:
    """An export takes long, so it is kept until the sources or the exporter change."""
    sources = (Path(__file__).with_name(f"{name}.py") for name in ("cases", "engines", "networks"))
    text = "".join([*map(Path.read_text, sources), *map(metadata.version, ("torch", "onnxscript"))])
    name = re.sub(r"\W+", "-", case.name)
    return EXPORTS / f"{name}.{hashlib.sha256(text.encode()).hexdigest()[:12]}.onnx"


def export(index: int) -> None:
    """Writes the case's model in another process, so that none that is measured grows by it."""
    if model_path(CASES[index]).exists():
        return
    process = multiprocessing.get_context("spawn").Process(target=_write_model, args=(index,))
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(f"bench: cannot export {CASES[index].name!r} to ONNX")


def _write_model(index: int) -> None:
    case = CASES[index]
    model, path = _exported(case) if case.is_module else _one_operator(case), model_path(case)
    EXPORTS.mkdir(parents=True, exist_ok=True)
    for outdated in EXPORTS.glob(f"{path.name.partition('.')[0]}.*"):
        outdated.unlink()
    path.with_suffix(".part").write_bytes(model.SerializeToString())
    path.with_suffix(".part").rename(path)


def _exported(case: Case) -> Any:
    import torch

    logging.disable(logging.WARNING)
    inputs = tuple(map(torch.tensor, case.arrays()))
    with contextlib.redirect_stdout(io.StringIO()):
        return torch.onnx.export(case.like_pytorch(torch), inputs, opset_version=OPSET).model_proto


def _one_operator(case: Case) -> Any:
    from onnx import TensorProto, helper, numpy_helper

    operator, attributes = case.onnx
    feed = {f"in{i}": array for i, array in enumerate(case.arrays())}
    node = helper.make_node(operator, list(feed), ["out"], **attributes)
    # A model's weights are constants, which it may pack beforehand.
    constants = [numpy_helper.from_array(feed.pop("in1"), "in1")] if operator == "Conv" else []
    inputs = [helper.make_tensor_value_info(k, TensorProto.FLOAT, v.shape) for k, v in feed.items()]
    outputs = [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)]
    graph = helper.make_graph([node], "case", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def _onnx_runtime(runtime: Any, case: Case, threads: int) -> Work:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(model_path(case), options, ["CPUExecutionProvider"])
    feed = {given.name: array for given, array in zip(session.get_inputs(), case.arrays())}
    return lambda: session.run(None, feed)


def _openvino(openvino: Any, case: Case, threads: int) -> Work | None:
    core = openvino.Core()
    is_narrow = case.dtype == "bfloat16"
    if is_narrow and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or it could take fewer threads than the others
        # Left to choose, it computes a float32 model in bfloat16 where the CPU can.
        "INFERENCE_PRECISION_HINT": "bf16" if is_narrow else "f32",
    }
    model = core.read_model(model_path(case))
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    inputs: list[np.ndarray] = case.arrays()[: len(model.inputs)]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


# Each makes the work from its package, or gives None for what it cannot do on this CPU.
ENGINES: dict[str, Callable[[Any, Case, int], Work | None]] = {
    "ONNX Runtime": _onnx_runtime,
    "OpenVINO": _openvino,
}
