"""Rewrites a float32 model in the forms that published files with small weights have."""

import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

BLOCK = 32


def in_float16(model):
    return convert_float_to_float16(model, keep_io_types=True)


def _block_product(x, matrix, y):
    """The node for y = x . matrix, and its initializers."""
    k, n = matrix.shape
    blocks = matrix.T.reshape(n, -1, BLOCK)
    scales = np.maximum(np.abs(blocks).max(axis=2) / 7, np.float32(1e-30))
    codes = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
    stored = {f"{y}/codes": codes[..., ::2] | codes[..., 1::2] << 4, f"{y}/scales": scales}
    sizes = {"K": k, "N": n, "bits": 4, "block_size": BLOCK}
    node = helper.make_node("MatMulNBits", [x, *stored], [y], domain="com.microsoft", **sizes)
    return node, [numpy_helper.from_array(array, name) for name, array in stored.items()]


def in_four_bits(model):
    """Replaces each product with a stored matrix, or with its transpose, by MatMulNBits."""
    graph = model.graph
    matrices = {x.name: numpy_helper.to_array(x) for x in graph.initializer if len(x.dims) == 2}
    nodes, added = [], []
    for node in graph.node:
        options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        is_plain = all(
            value == (1 if key in ("alpha", "beta") else 0) for key, value in options.items()
        )
        if node.op_type == "Transpose" and node.input[0] in matrices:
            matrices[node.output[0]] = matrices[node.input[0]].transpose(options.get("perm"))
        if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in matrices or not is_plain:
            nodes.append(node)
            continue
        x, matrix, *bias = node.input
        y = f"{node.output[0]}/product" if bias else node.output[0]
        product, stored = _block_product(x, matrices[matrix], y)
        nodes += [product, *(helper.make_node("Add", [y, b], node.output) for b in bias)]
        added += stored

    used = {name for node in nodes for name in node.input} | {y.name for y in graph.output}
    nodes = [node for node in nodes if used.intersection(node.output)]
    used = {name for node in nodes for name in node.input}
    kept = [x for x in graph.initializer if x.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept + added))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model
