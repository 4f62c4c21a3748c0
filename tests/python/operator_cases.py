"""The row that the operator tests are written in, and how one is run and judged."""

import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensmith

HALVES = [np.float16, ml_dtypes.bfloat16]
FLOATS = [*HALVES, np.float32, np.float64]
SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
DTYPES = [np.bool_, *NUMBERS]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

# Relative to the expected value, and absolute. A 16-bit result may round the other way, which is
# one unit in its last place. The wider types allow for sums of some dozens of terms near 1.
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "float64": 1e-12}


@dataclass(frozen=True)
class Random:
    """A tensor drawn uniformly from [low, high), or from as much of that as its type holds."""

    shape: tuple[int, ...]
    dtype: type = np.float32
    low: float = -3
    high: float = 3

    def draw(self, generator):
        if self.dtype == np.bool_:
            return np.asarray(generator.random(self.shape) < 0.6)
        if self.dtype in FLOATS:
            return np.asarray(generator.uniform(self.low, self.high, self.shape)).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        low, high = max(self.low, limits.min), min(self.high, limits.max + 1)
        return np.asarray(generator.integers(low, high, self.shape, self.dtype))


def full_range(shape, dtype):
    return Random(shape, dtype, -np.inf, np.inf) if dtype in INTEGERS else Random(shape, dtype)


def small(*shape, dtype=np.float32):
    """Values whose products sum to about 1, the size that the tolerances are for."""
    return Random(shape, dtype, -1, 1)


def floats(*values):
    return np.array(values, np.float32)


def by_onnx(model, feeds):
    return onnx.reference.ReferenceEvaluator(model).run(None, feeds)


def by_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def by_formula(formula):
    """A reference that calls `formula` on the inputs, with floats widened to float64."""

    def evaluate(model, feeds):
        arrays = list(feeds.values())
        results = formula(*(x.astype(np.float64) if x.dtype in FLOATS else x for x in arrays))
        results = [np.asarray(y) for y in (results if isinstance(results, tuple) else [results])]
        return [y.astype(arrays[0].dtype) if y.dtype == np.float64 else y for y in results]

    return evaluate


class Case:
    """One node, of an operator that may be "domain:Name". Further keywords are its attributes.

    An input is an array, a Random, None if it is left out, a tuple (the shape of random float32
    values), or an int or a list of them (int64).
    """

    def __init__(self, name, operator, *inputs, opset=22, outputs=1, reference=by_onnx, **keywords):
        self.domain, _, self.operator = operator.rpartition(":")
        self.inputs, self.attributes = inputs, keywords
        self.opset, self.outputs, self.reference = opset, outputs, reference
        self.id = f"{self.operator}-{name}"
        if inputs and isinstance(inputs[0], Random) and inputs[0].dtype != np.float32:
            self.id += f"-{np.dtype(inputs[0].dtype).name}"

    def arrays(self):
        generator = np.random.default_rng(zlib.crc32(self.id.encode()))
        arrays = {}
        for index, given in enumerate(self.inputs):
            if isinstance(given, tuple):
                given = Random(given)
            if isinstance(given, Random):
                given = given.draw(generator)
            if isinstance(given, list | int):
                given = np.array(given, np.int64)
            if given is not None:
                arrays[f"x{index}"] = np.asarray(given)
        return arrays

    def model(self, feeds, constants):
        inputs = ["" if given is None else f"x{index}" for index, given in enumerate(self.inputs)]
        outputs = [f"y{index}" for index in range(self.outputs)]
        node = helper.make_node(
            self.operator, inputs, outputs, "subject", domain=self.domain, **self.attributes
        )
        graph = helper.make_graph(
            [node],
            self.id,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        if self.domain:
            opsets.append(helper.make_opsetid(self.domain, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def expected(self, arrays):
        """The reference's results. For 16-bit floats it works in float32, and is rounded once."""
        half = next(iter(arrays.values())).dtype
        widens = half in HALVES and "Cast" not in self.operator
        if widens:
            arrays = {
                name: x.astype(np.float32) if x.dtype == half else x for name, x in arrays.items()
            }
        with np.errstate(all="ignore"):
            results = [np.asarray(y) for y in self.reference(self.model(arrays, {}), arrays)]
            return [y.astype(half) if widens and y.dtype == np.float32 else y for y in results]

    def runs(self, arrays, **options):
        """Functions that run the node: with every input fed, then with all but the first stored."""
        names = list(arrays)
        for fed in sorted({len(names), 1}, reverse=True):
            feeds = {name: arrays[name] for name in names[:fed]}
            model = self.model(feeds, {name: arrays[name] for name in names[fed:]})
            yield lambda model=model, feeds=feeds: tensmith.Session(model, **options).run(feeds)

    def check(self, compare=None):
        """Compares the node with its reference, on each instruction set that this CPU has."""
        arrays = self.arrays()
        expected = self.expected(arrays)
        for instruction_set in tensmith.instruction_sets():
            for run in self.runs(arrays, instruction_set=instruction_set):
                for result, reference in zip(run().values(), expected, strict=True):
                    (compare or assert_close)(result, reference)

    def check_refused(self, message, error):
        for run in self.runs(self.arrays()):
            with pytest.raises(error, match=message) as caught:
                run()
            assert f'{self.operator} node "subject"' in str(caught.value)


def assert_close(result, reference):
    assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
    if tolerance := TOLERANCES.get(result.dtype.name):
        floor = min(tolerance, TOLERANCES["float32"])
        result, reference = result.astype(np.float64), reference.astype(np.float64)
        np.testing.assert_allclose(result, reference, rtol=tolerance, atol=floor)
    else:
        np.testing.assert_array_equal(result, reference)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.id)
