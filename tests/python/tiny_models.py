"""Small models in ONNX's text syntax, for the tests of the package, its commands and its manual."""

import numpy as np
import onnx
import onnx.helper
import onnx.numpy_helper
import onnx.parser


def parse(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def identity(dtype, shape=None, names=("x", "y")):
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, element, shape) for name in names)
    node = onnx.helper.make_node("Identity", [x.name], [y.name])
    graph = onnx.helper.make_graph([node], "identity", [x], [y])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


# Whole numbers, so that every order of summation gives the same result.
WEIGHTS = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)
X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
Y = np.maximum(X @ WEIGHTS, 0)  # What layer() makes of X.


def layer():
    graph = """(float[batch, 4] x) => (float[batch, 3] y, float[batch, 4] negated) {
        product = MatMul(x, weights)
        y = Relu(product)
        negated = Neg(x)
    }"""
    return parse(graph, weights=WEIGHTS)


def lookup():
    graph = """(int64[batch, length] ids, int64[batch, length] offsets) => (float[?, ?, 3] rows) {
        indices = Add(ids, offsets)
        rows = Gather(weights, indices)
    }"""
    return parse(graph, weights=WEIGHTS)


def classifier():
    graph = """(float[batch, 4] x) => (float[batch, 3] logits) {
        pooled = Tanh(x)
        logits = MatMul(pooled, weights)
    }"""
    return parse(graph, weights=WEIGHTS / 8)


def encoder(*more_inputs):
    """It has the input_ids and the output of a BERT, and adds up any other inputs."""
    ports = ", ".join(f"int64[batch, length] {name}" for name in ("input_ids", *more_inputs))
    nodes, total = [], "input_ids"
    for name in more_inputs:
        nodes.append(f"with_{name} = Add({total}, {name})")
        total = f"with_{name}"
    graph = f"""({ports}) => (float[batch, length, 3] last_hidden_state) {{
        {" ".join(nodes)}
        last_hidden_state = Gather(weights, {total})
    }}"""
    return parse(graph, weights=WEIGHTS)


HOSTILE_NAME = "</script><img src=x onerror=alert(1)><!--\"'&amp; $title \\N \x1b[2J"


def hostile():
    """Every name and text in it is markup."""
    model = layer()
    for node in model.graph.node:
        node.name = HOSTILE_NAME
        node.input[:] = [HOSTILE_NAME if name == "x" else name for name in node.input]
    model.graph.input[0].name = model.producer_name = HOSTILE_NAME
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE_NAME
    onnx.helper.set_model_props(model, {HOSTILE_NAME: HOSTILE_NAME})
    return model
