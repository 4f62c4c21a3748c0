"""How time and memory grow when a job is made ten times larger."""

from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
import onnx.helper
import onnx.numpy_helper

import tensmith
from bench import models, timing
from bench.engines import Inputs
from bench.settings import Settings
from tensmith.cli import display

Job = tuple[Any, Inputs]  # A model, as a session takes it, and its inputs.


def _minilm(batch: int, length: int, settings: Settings) -> Job:
    return models.find("minilm", settings), models.tokens(batch, length)


def _resnet(batch: int, settings: Settings) -> Job:
    return models.find("resnet18", settings), models.images(batch)


def _layers(count: int, _: Settings) -> Job:
    """Residual layers of four nodes, each with weights of its own."""
    node, nodes, weights = onnx.helper.make_node, [], []
    random = np.random.default_rng(0)
    for i in range(count):
        matrix = random.standard_normal((16, 16), np.float32)
        weights.append(onnx.numpy_helper.from_array(matrix, f"w{i}"))
        nodes += [
            node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            node("Tanh", [f"p{i}"], [f"t{i}"]),
            node("Add", [f"t{i}", f"x{i}"], [f"s{i}"]),
            node("Softmax", [f"s{i}"], [f"x{i + 1}"]),
        ]
    ends = [onnx.helper.make_tensor_value_info(f"x{i}", 1, [32, 16]) for i in (0, count)]
    graph = onnx.helper.make_graph(nodes, "layers", ends[:1], ends[1:], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    return model.SerializeToString(), {"x0": random.standard_normal((32, 16), np.float32)}


WORKLOADS: dict[str, list[Callable[[Settings], Job]]] = {
    "tenfold-minilm-batch": [partial(_minilm, batch, 128) for batch in (2, 20)],
    "tenfold-minilm-length": [partial(_minilm, 2, length) for length in (51, 510)],
    "tenfold-resnet18-batch": [partial(_resnet, batch) for batch in (2, 20)],
    "tenfold-nodes": [partial(_layers, count) for count in (1000, 10000)],
}


def measure(name: str, settings: Settings) -> dict[str, Any]:
    """Each figure is the large job's over the small one's."""
    jobs = dict(zip(("small", "large"), (make(settings) for make in WORKLOADS[name]), strict=True))
    open_session = partial(tensmith.Session, threads=settings.threads, compile=settings.compile)

    def first_result(model: Any, inputs: Inputs) -> float:
        return timeit(lambda: open_session(model).run(inputs), number=1)

    openings = timing.alternate(
        {size: partial(first_result, *job) for size, job in jobs.items()}, settings.rounds
    )
    sessions = {size: open_session(model) for size, (model, _) in jobs.items()}
    runs = {size: partial(sessions[size].run, inputs) for size, (_, inputs) in jobs.items()}
    seconds = timing.take_turns(runs, settings.rounds)
    small, large = (sessions[size].profile(inputs) for size, (_, inputs) in jobs.items())
    flops = [sum(kernel["flops"] for kernel in plan["kernels"]) for plan in (small, large)]
    return {
        "arithmetic": flops[1] / flops[0],
        "run": timing.speed_ratio(seconds["small"], seconds["large"]),
        "first_result": timing.speed_ratio(openings["small"], openings["large"]),
        "arena": large["arena_bytes"] / small["arena_bytes"],
    }


def show(records: dict[str, dict[str, Any]]) -> None:
    columns = ["Workload", ">Arithmetic", ">A run", ">Opening and first run", ">Working memory"]
    rows = [[name, *(f"{x:.1f}x" for x in record.values())] for name, record in records.items()]
    display.table("Growth, when the job is ten times larger", columns, rows)
