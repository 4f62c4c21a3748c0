"""RNN, GRU, LSTM and LinearAttention."""

import numpy as np

from operator_cases import FLOATS, Case, Random, by_onnx, by_onnxruntime, each, small

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 7


def layer(name, operator, *, lengths=None, given=8, dtype=np.float32, **keywords):
    """A layer with the first `given` of its inputs."""
    directions = 2 if keywords.get("direction") == "bidirectional" else 1
    width = GATES[operator] * HIDDEN
    x, state = (STEPS, BATCH, FEATURES), (directions, BATCH, HIDDEN)
    if keywords.get("layout"):
        x, state = (BATCH, STEPS, FEATURES), (BATCH, directions, HIDDEN)
    shapes = [
        x,
        (directions, width, FEATURES),
        (directions, width, HIDDEN),
        (directions, 2 * width),
        state,
    ]
    if operator == "LSTM":
        shapes += [state, (directions, 3 * HIDDEN)]
    inputs = [small(*shape, dtype=dtype) for shape in shapes]
    inputs.insert(4, None if lengths is None else np.int32(lengths))
    keywords = {"reference": by_onnxruntime, "outputs": 3 if operator == "LSTM" else 2, **keywords}
    return Case(name, operator, *inputs[:given], hidden_size=HIDDEN, **keywords)


def linear_attention(rule, queries, values, decays, rates, **keywords):
    """Two heads of keys, each 5 deep, and `values` heads of values, each 7 wide."""
    inputs = [
        small(2, 13, queries * 5),
        Random((2, 13, 10), low=-0.5, high=0.5),
        small(2, 13, values * 7),
        small(2, values, 5, 7),
    ]
    inputs += [
        decays and Random((2, 13, decays), high=0),
        rates and Random((2, 13, rates), low=0, high=1),
    ]
    keywords |= {"update_rule": rule, "q_num_heads": queries, "kv_num_heads": 2}
    return Case(rule, "LinearAttention", *inputs, opset=29, outputs=3, **keywords)


CASES = [
    *(
        layer(f"{direction}_{lengths}", operator, direction=direction, lengths=lengths)
        for operator in GATES
        for direction in ["forward", "reverse", "bidirectional"]
        for lengths in [None, [2, 5, 1]]
    ),
    *(layer("required_inputs", operator, given=3, opset=7) for operator in GATES),
    *(layer("batch_first", operator, layout=1, given=4, reference=by_onnx) for operator in GATES),
    *(layer("typed", "LSTM", dtype=dtype, reference=by_onnx) for dtype in FLOATS),
    layer("linear_before_reset", "GRU", linear_before_reset=1),
    layer("clip", "GRU", clip=0.5),
    layer("coupled", "LSTM", input_forget=1),
    layer("activations", "RNN", direction="bidirectional", activations=["Relu", "Sigmoid"]),
    layer("soft", "GRU", activations=["Softsign", "Softplus"]),
    layer(
        "parameters",
        "LSTM",
        direction="bidirectional",
        activations=["HardSigmoid", "Elu", "ScaledTanh", "Sigmoid", "LeakyRelu", "Affine"],
        activation_alpha=[0.3, 0.7, 1.2, 0.1, 0.6],
        activation_beta=[0.4, 0.8, -0.2],
    ),
    layer(
        "threshold",
        "RNN",
        activations=["ThresholdedRelu"],
        activation_alpha=[0.3],
        activation_beta=[0.0],
    ),
    linear_attention("linear", 6, 2, None, None),
    linear_attention("gated", 2, 2, 10, None, scale=0.3),
    linear_attention("delta", 4, 2, None, 1),
    linear_attention("gated_delta", 2, 6, 6, 6, v_num_heads=6),
]


@each(CASES)
def test_operator_matches_reference(case):
    case.check()
