"""Adds Gradient nodes to models, and judges them by central differences in float64."""

import copy
import functools

import numpy as np
import onnx
from onnx import helper

import tensmith

STEP = 1e-6
# Differences lose about 1e-16 / STEP to rounding, relative to the values that are subtracted.
TOLERANCE = 2e-6


def parse(signature, body, *, opset=22, functions=""):
    """A model from ONNX's text format, in which tensmith's own domain is spelt as it is."""
    imports = f'"": {opset}, "ai.tensmith": 1, "ai.onnx.preview.training": 1, "local": 1'
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> test {signature} {{ {body} }} {functions}"
    )


def with_gradients(model, seeds, xs, **attributes):
    """A copy that also gives "d/X" for each x, and the names of those. Seeds become initializers.

    `seeds` maps each y to an array, or to None for ones.
    """
    model = copy.deepcopy(model)
    graph = model.graph
    prefix = f"d{len(graph.node)}/"
    names = [prefix + x for x in xs]
    given = ["" if seed is None else f"{prefix}seed/{y}" for y, seed in seeds.items()]
    for name, seed in zip(given, seeds.values(), strict=True):
        if name:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(seed), name))
    inputs = [*seeds, *given, *xs]
    graph.node.append(
        helper.make_node(
            "Gradient", inputs, names, domain="ai.tensmith", count=len(seeds), **attributes
        )
    )
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    if all(opset.domain != "ai.tensmith" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("ai.tensmith", 1))
    return model, names


def gradients(model, feeds, seeds, xs, *, recompute=0, **options):
    """A list with the gradient of each x."""
    model, names = with_gradients(model, seeds, xs, recompute=recompute)
    return list(tensmith.Session(model, **options).run(feeds, names).values())


def is_real(array):
    return isinstance(array, np.ndarray) and array.dtype == np.float64


def assert_slope(objective, slope, label, coarseness):
    """`objective` gives the terms of a sum, a distance along a line. A step that is too long near a
    pole is too short where much cancels, so others are tried; a wrong slope fits none."""
    for step in coarseness * STEP * np.array([1, 0.1, 100]):
        above, below = objective(step), objective(-step)
        slopes = (above - below) / (2 * step)
        size = np.linalg.norm(slopes) + 1e-3 * np.linalg.norm(above)
        if abs(slope - slopes.sum()) <= coarseness * TOLERANCE * size + 1e-9:
            return
    raise AssertionError(f"{label} is {slope}, but differences give {slopes.sum()}")


def check_gradients(model, feeds, *, xs=None, ys=None, order=2, recompute=0, coarseness=1):
    """Compares the slope along a random direction of each x, and then that of the gradients."""
    generator = np.random.default_rng(order)
    session = tensmith.Session(model, compile="never")
    xs = xs or [name for name, array in feeds.items() if is_real(array)]
    results = {y: array for y, array in session.run(feeds, ys).items() if is_real(array)}
    seeds = {y: generator.uniform(-1, 1, array.shape) for y, array in results.items()}

    def objective(x, direction, distance):
        moved = session.run(feeds | {x: np.asarray(feeds[x] + distance * direction)}, list(seeds))
        return np.concatenate([(moved[y] * seed).ravel() for y, seed in seeds.items()])

    extended, names = with_gradients(model, seeds, xs, recompute=recompute)
    found = tensmith.Session(extended, compile="never").run(feeds, names)
    for x, gradient in zip(xs, found.values(), strict=True):
        assert (gradient.dtype, gradient.shape) == (feeds[x].dtype, feeds[x].shape)
        direction = generator.uniform(-1, 1, gradient.shape)
        along = functools.partial(objective, x, direction)
        label = f"the slope of {', '.join(seeds)} along {x}"
        assert_slope(along, np.sum(gradient * direction), label, coarseness)
    if order > 1:
        options = {"order": order - 1, "recompute": recompute, "coarseness": coarseness}
        check_gradients(extended, feeds, xs=xs, ys=names, **options)
