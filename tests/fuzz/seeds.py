"""Writes the fuzzers' seeds: the small models that the tests open, with the inputs that they give.

    PYTHONPATH=python:tests/python python tests/fuzz/seeds.py FOLDER

It runs some of the tests, and fails if an operator is in no seed.
"""

import collections
import contextlib
import hashlib
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import random_graphs
import tensmith

TESTS = Path(__file__).parents[1] / "python"
FILES = [
    "control_flow",
    "fuzz_findings",
    "gradients_control",
    "model_files",
    "onnx_node_cases",
    "operators_*",
    "quantized",
    "small_types",
    "stages",
    "values",
]
LARGEST_SEED = 8192  # Bytes. The Makefile lets mutations grow to twice that.
MOST_ALIKE = 4  # Of the models that have the same operators with the same attributes.
RANDOM_GRAPHS = 150

TREE = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.5, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    {0}_treeids = [0, 0], {0}_nodeids = [1, 2], {0}_ids = [0, 1], {0}_weights = [0.25, 1.0]"""
LABELS = "classlabels_int64s = [4, 7]"
DOMAINS = ["ai.onnx.ml", "ai.onnx.preview.training", "ai.tensmith", "com.microsoft"]
VALUES = {
    "x": np.float32([[1, 2], [0, 3]]),
    "row": np.float32([1, 2]),
    "half": np.float32(0.5),
    "tokens": np.ones((1, 3, 2), np.float32),
    "heads": np.ones((2, 6), np.float32),
    "biases": np.ones(6, np.float32),
    "image": np.ones((1, 2, 5, 5), np.float32),
    "regions": np.float32([[0, 0, 1, 3, 4]]),
    "codes": np.uint8([[1, 2], [0, 3]]),
    "first": np.int64(0),
    "start": np.int64([0]),
    "end": np.int64([1]),
}

# The operators that the tests reach only in large models, or not through a Session.
OTHERS = [
    "y = MaxRoiPool <pooled_shape = [2, 2]> (image, regions)",
    "y = RandomNormalLike (x)",
    "y = RandomUniformLike (x)",
    "y = RandomNormal <shape = [2, 3]> ()",
    "y = RandomUniform <shape = [2, 3]> ()",
    "y = Multinomial <sample_size = 3> (x)",
    "y, z = ai.onnx.ml.LinearClassifier <coefficients = [1.0, 2.0, 3.0, 4.0], "
    "intercepts = [0.0, 1.0], classlabels_ints = [4, 7]> (x)",
    'y = ai.onnx.ml.Normalizer <norm = "L2"> (x)',
    "y = ai.onnx.ml.SVMRegressor <coefficients = [1.0], n_supports = 1, rho = [0.5], "
    'support_vectors = [1.0, 2.0], kernel_type = "RBF", kernel_params = [0.5, 0.0, 3.0]> (x)',
    f"z, y = ai.onnx.ml.TreeEnsembleClassifier <{TREE.format('class')}, {LABELS}> (x)",
    f"y = ai.onnx.ml.TreeEnsembleRegressor <{TREE.format('target')}, n_targets = 2> (x)",
    'z = Exp (x)  y = ai.onnx.preview.training.Gradient <xs = ["x"], y = "z"> (x)',
    "y = ai.tensmith.Atan2 (x, row)",
    'z, y = ai.tensmith.Inspect <groups = [0, -1], labels = ["a", "b"]> (x, row)',
    "y = ai.tensmith.LeadingZeros (codes)",
    "y = ai.tensmith.Normal (end, half, half)",
    "y = ai.tensmith.Uniform (end, half, half)",
    "y = ai.tensmith.Objective (half)",
    "y, z = ai.tensmith.PackRows (x)",
    "y = ai.tensmith.UnpackRows (x, end)",
    "y = ai.tensmith.PopCount (codes)",
    'y = ai.tensmith.Put <axis = 0, reduction = "add"> (x, first, row)',
    "y = ai.tensmith.PutSlice (x, row, start, end)",
    "y = ai.tensmith.Reinterpret <to = 2> (x)",
    'y = ai.tensmith.Shift <direction = "LEFT"> (codes, codes)',
    "y = ai.tensmith.TriangularSolve <upper = 1> (x, x)",
    'y, z = ai.tensmith.Update <algorithm = "adam"> (x, x, first, x, x, x, "", half)',
    "y = com.microsoft.Attention <num_heads = 2> (tokens, heads, biases)",
    "y = com.microsoft.DequantizeLinear (codes, half)",
    "y = com.microsoft.DynamicQuantizeMatMul (x, codes, half)",
    "y = com.microsoft.Gelu (x)",
    "y = com.microsoft.QuantizeLinear (x, half)",
    "y = com.microsoft.SimplifiedLayerNormalization (x, row)",
]


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def name_of(node):
    return f"{node.domain}:{node.op_type}" if node.domain else node.op_type


def with_inputs(model, inputs):
    """Each array becomes its input's initializer, and the input takes any type and shape."""
    stored = {tensor.name for tensor in model.graph.initializer}
    for port in model.graph.input:
        value = inputs.get(port.name)
        if isinstance(value, np.ndarray | np.generic) and port.name not in stored:
            with contextlib.suppress(TypeError, ValueError, KeyError, NotImplementedError):
                model.graph.initializer.append(numpy_helper.from_array(value, port.name))
                port.ClearField("type")
    return model.SerializeToString()


class Recorder:
    """A plugin for pytest."""

    def __init__(self, folder):
        self.folder, self.operators, self.kinds = folder, set(), collections.Counter()

    def record(self, data, inputs):
        if len(data) > LARGEST_SEED:
            return
        model = onnx.load_from_string(data)
        nodes = list(nodes_of(model.graph))
        kind = frozenset((node.op_type, *(x.name for x in node.attribute)) for node in nodes)
        if self.kinds[kind] == MOST_ALIKE or len(seed := with_inputs(model, inputs)) > LARGEST_SEED:
            return
        self.kinds[kind] += 1
        self.operators.update(map(name_of, nodes))
        (self.folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    @pytest.fixture(autouse=True)
    def _record_runs(self, monkeypatch):
        run = tensmith.Session.run

        def recording(session, inputs, *arguments, **keywords):
            with contextlib.suppress(tensmith.Error):
                self.record(session.model.serialize(), inputs)
            return run(session, inputs, *arguments, **keywords)

        monkeypatch.setattr(tensmith.Session, "run", recording)


def record_other(recorder, nodes):
    imports = ", ".join(['"": 22', *(f'"{domain}": 1' for domain in DOMAINS)])
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g () => () {{{nodes}}}"
    )
    inputs = {x: VALUES[x] for node in model.graph.node for x in node.input if x in VALUES}
    model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in inputs)
    model.graph.output.add(name="y")
    tensmith.Session(model).run(inputs)
    recorder.record(model.SerializeToString(), inputs)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(folder)
    for nodes in OTHERS:
        record_other(recorder, nodes)
    for case in map(random_graphs.generate, range(RANDOM_GRAPHS)):
        recorder.record(case.model.SerializeToString(), case.inputs)
    files = [str(path) for name in FILES for path in sorted(TESTS.glob(f"test_{name}.py"))]
    if status := pytest.main(["--quiet", "-rf", "--no-header", *files], [recorder]):
        return status
    missing = sorted(tensmith.operators().keys() - recorder.operators)
    return f"No seed has {', '.join(missing)}." if missing else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
