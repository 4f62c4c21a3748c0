"""What the tests of Tensor and nn share: one function, computed, recorded and differentiated."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tensmith
from tensmith import Tensor
from tensmith.recording import Recording


class Case(NamedTuple):
    """`function` of Tensors must equal `reference` of arrays. An input is an array, or the shape of
    a random float64 one, for which the gradient is checked too."""

    name: str
    function: Callable
    reference: Callable | None  # None: `function` serves for arrays as well.
    inputs: list
    tolerance: float = 1e-12

    def arrays(self):
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [x if isinstance(x, np.ndarray) else random.normal(size=x) for x in self.inputs]


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def assert_holds(tensor, expected, tolerance=0):
    assert isinstance(tensor, Tensor)
    found, expected = tensor.numpy(), np.asarray(expected)
    if tolerance and expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def run_recorded(function, arrays):
    """Records `function` with the first extent of the first input left open, and runs the model."""
    with Recording() as recording:
        shapes = [list(array.shape) for array in arrays]
        if shapes and shapes[0]:
            shapes[0][0] = "batch"
        inputs = [recording.input(a.dtype, shape) for a, shape in zip(arrays, shapes, strict=True)]
        feeds = {recording.name_of(x): array for x, array in zip(inputs, arrays, strict=True)}
        names = [recording.name_of(y) for y in as_list(function(*inputs))]
    results = tensmith.Session(recording.builder.finish(), compile="never").run(feeds, names)
    return [Tensor(results[name]) for name in names]


def check_gradients(function, reference, arrays, positions, tolerance=1e-6):
    """Compares backward() with central differences of `reference`, along random directions."""
    random = np.random.default_rng(0)
    inputs = [Tensor(array, stop_gradient=i not in positions) for i, array in enumerate(arrays)]
    outputs = as_list(function(*inputs))
    seeds = {i: random.normal(size=y.shape) for i, y in enumerate(outputs) if y.dtype.kind == "f"}
    if not seeds:
        return
    tensmith.tensor.backward([outputs[i] for i in seeds], [Tensor(x) for x in seeds.values()])

    def total(position, shift):
        results = as_list(
            reference(*(x + shift if i == position else x for i, x in enumerate(arrays)))
        )
        return sum(np.sum(results[i] * seed) for i, seed in seeds.items())

    for position in positions:
        step = 1e-6 * random.normal(size=arrays[position].shape)
        gradient = inputs[position].grad
        found = 0 if gradient is None else np.sum(gradient.numpy() * step) * 1e6
        expected = (total(position, step) - total(position, -step)) / 2e-6
        np.testing.assert_allclose(found, expected, tolerance, tolerance)


def check(case):
    arrays, reference = case.arrays(), case.reference or case.function
    expected = as_list(reference(*(array.copy() for array in arrays)))
    computed = as_list(case.function(*map(Tensor, arrays)))
    for results in computed, run_recorded(case.function, arrays):
        for result, wanted in zip(results, expected, strict=True):
            assert_holds(result, wanted, case.tolerance)
    positions = [i for i, x in enumerate(case.inputs) if isinstance(x, tuple)]
    if positions:
        check_gradients(case.function, reference, arrays, positions, max(1e-6, 10 * case.tolerance))
