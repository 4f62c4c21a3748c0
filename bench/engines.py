"""The engines under comparison, each set up as a user who wants low latency would.

Each is imported only when it is opened, so that a process which measures one holds no other.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from bench.settings import Settings

Inputs = dict[str, np.ndarray]
Call = Callable[[Inputs], Iterable[np.ndarray]]
Run = Callable[[], Iterable[np.ndarray]]


def open_tensmith(model: Path, settings: Settings, _: Inputs | None = None) -> Call:
    import tensmith

    session = tensmith.Session(model, settings.threads, compile=settings.compile)
    return lambda inputs: session.run(inputs).values()


def open_onnxruntime(model: Path, settings: Settings, _: Inputs | None = None) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # A benchmark should not report to anyone.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def open_openvino(
    model: Path, settings: Settings, fixed: Inputs | None = None, quantises: bool = True
) -> Call:
    """It is faster if it is told the shapes, so it is, where `fixed` has those of every call."""
    sys.modules["openvino_telemetry"] = None  # It reports as it is imported, if it finds this.
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    if fixed:
        network.reshape({name: list(array.shape) for name, array in fixed.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": settings.threads,
        "INFERENCE_PRECISION_HINT": "f32",  # It would otherwise choose bfloat16 where it can.
    }
    if not quantises:  # By default it rounds to int8 whatever it multiplies by 4-bit weights.
        options["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    request = core.compile_model(network, "CPU", options).create_infer_request()
    # A shared output would be overwritten while it served as the next call's input.
    return lambda inputs: request.infer(
        inputs, share_inputs=True, share_outputs=bool(fixed)
    ).to_tuple()


OURS, REFERENCE = "tensmith", "ONNX Runtime"
ENGINES = {OURS: open_tensmith, REFERENCE: open_onnxruntime, "OpenVINO": open_openvino}
MODULES = {OURS: "tensmith", REFERENCE: "onnxruntime", "OpenVINO": "openvino"}
