"""A random graph with one float type throughout, at a point that is off the grid and its kinks."""

import copy

import numpy as np
from onnx import helper, numpy_helper

from .estimates import FLOATS

FLOAT_TYPES = [helper.np_dtype_to_tensor_dtype(dtype) for dtype in FLOATS]


def retype_graph(graph, element_type):
    for value in *graph.input, *graph.output:
        if value.type.tensor_type.elem_type in FLOAT_TYPES:
            value.type.tensor_type.elem_type = element_type
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i in FLOAT_TYPES:
                attribute.i = element_type
            if attribute.HasField("g"):
                retype_graph(attribute.g, element_type)


def retyped(case, dtype, seed):
    """The model and its inputs. Float initializers become inputs too, unless they are scalars.

    The values are the same float32 numbers in either type.
    """
    model, rng = copy.deepcopy(case.model), np.random.default_rng(seed)
    graph, element_type = model.graph, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    feeds = dict(case.inputs)
    for tensor in [tensor for tensor in graph.initializer if tensor.data_type in FLOAT_TYPES]:
        array = numpy_helper.to_array(tensor)
        if array.ndim == 0:
            tensor.CopyFrom(numpy_helper.from_array(array.astype(dtype), tensor.name))
            continue
        feeds[tensor.name] = array
        graph.input.append(helper.make_tensor_value_info(tensor.name, element_type, array.shape))
        graph.initializer.remove(tensor)
    retype_graph(graph, element_type)
    for name, array in feeds.items():
        if array.dtype in FLOATS:
            moved = array.astype(np.float64) + rng.uniform(0.01, 0.1, array.shape)
            feeds[name] = np.asarray(moved, np.float32).astype(dtype)
    return model, feeds
