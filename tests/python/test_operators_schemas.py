"""Each version of a supported operator takes all that onnx's schema lets it have."""

import numpy as np
import pytest
from onnx import defs, numpy_helper

import tensmith
from operator_cases import Case

OPSETS = range(6, 30)
Kind = defs.OpSchema.AttrType

SAMPLES = {
    Kind.INT: 1,
    Kind.FLOAT: 1.0,
    Kind.STRING: "a",
    Kind.INTS: [1],
    Kind.FLOATS: [1.0],
    Kind.STRINGS: ["a"],
    Kind.TENSOR: numpy_helper.from_array(np.float32([1])),
}


def fullest_model(schema, opset):
    """A node with every input, output and attribute. It can be opened, though not run."""
    attributes = {name: SAMPLES[given.type] for name, given in schema.attributes.items()}
    case = Case(
        "fullest", schema.name, *[()] * len(schema.inputs), opset=opset, outputs=len(schema.outputs)
    )
    case.attributes = attributes
    return case.model(case.arrays(), {})


def refusal(schema, opset):
    try:
        tensmith.Session(fullest_model(schema, opset))
    except tensmith.Error as error:
        return str(error)
    return None


@pytest.mark.parametrize("opset", OPSETS)
def test_operator_is_wholly_accepted_or_wholly_absent(opset):
    names = {schema.name for schema in defs.get_all_schemas() if schema.domain == ""}
    schemas = [defs.get_schema(name, opset) for name in sorted(names) if defs.has(name, opset)]
    refusals = [
        refusal(schema, opset)
        for schema in schemas
        if all(given.type in SAMPLES for given in schema.attributes.values())
    ]
    assert refusals.count(None) > len(refusals) / 2
    assert [text for text in refusals if text and "unsupported operator" not in text] == []
