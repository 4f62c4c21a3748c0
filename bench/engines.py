"""The engines under comparison, each set up as a user who wants low latency would."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnxruntime

import tensmith

# A benchmark should not report to anyone. OpenVINO does so as it is imported, if it finds this.
sys.modules["openvino_telemetry"] = None
onnxruntime.disable_telemetry_events()

import openvino  # noqa: E402

Inputs = dict[str, np.ndarray]
Run = Callable[[], Iterable[np.ndarray]]


def open_tensmith(model: Path, inputs: Inputs, threads: int) -> Run:
    session = tensmith.Session(model, threads)
    return lambda: session.run(inputs).values()


def open_onnxruntime(model: Path, inputs: Inputs, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def open_openvino(model: Path, inputs: Inputs, threads: int) -> Run:
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # It would otherwise choose bfloat16 where it can.
    }
    request = core.compile_model(network, "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


OURS, REFERENCE = "tensmith", "ONNX Runtime"
ENGINES = {OURS: open_tensmith, REFERENCE: open_onnxruntime, "OpenVINO": open_openvino}
VERSIONS = {
    OURS: tensmith.__version__,
    REFERENCE: onnxruntime.__version__,
    "OpenVINO": openvino.__version__.partition("-")[0],
}
