"""RNN, GRU and LSTM."""

import numpy as np

from operator_cases import FLOATS, Case, by_onnx, by_onnxruntime, each, small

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
]


@each(CASES)
def test_operator_matches_reference(case):
    case.check()
