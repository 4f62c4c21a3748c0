"""`tensmith check`: it passes a sound model, and finds where an unsound one goes wrong."""

import json

import numpy as np
import onnx
import pytest

from tensmith.cli import main
from tensmith.cli.difference import measure
from tiny_models import layer, parse


@pytest.fixture
def check(tmp_path, capsys):
    def run(model, *words, **keywords):
        onnx.save(model, tmp_path / "model.onnx", **keywords)
        status = main(["check", str(tmp_path / "model.onnx"), *words])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("against", ["unoptimized", "reference", "onnxruntime"])
def test_sound_model_agrees(check, against):
    external = {"save_as_external_data": True, "size_threshold": 0}
    status, out, _ = check(layer(), "--against", against, **external)
    assert status == 0
    assert out.count("agrees") == 2


def test_random_nodes_draw_alike_in_both_engines(check):
    model = parse(
        "(float[99] x) => (float[99] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }"
    )
    assert check(model)[0] == 0
    assert 'differs is "noise"' in check(model, "--against", "onnxruntime")[2]


def chain_with_a_dispute(before, after):
    """ONNX Runtime takes Clip's missing bound to be the largest float; tensmith, to be none."""
    names = ["x", *(f"a{i}" for i in range(before))]
    nodes = [f"{names[i + 1]} = Sin({names[i]})" for i in range(before)]
    nodes += [f"huge = Div({names[-1]}, zero)  size = Abs(huge)  disputed = Clip(size, zero)"]
    nodes += ["b0 = Sub(disputed, disputed)"]
    nodes += [f"b{i + 1} = Add(b{i}, x)" for i in range(after)]
    graph = (
        f"(float[5] x) => (float[5] b{after}, float[5] fine) {{ {'  '.join(nodes)} fine = Neg(x) }}"
    )
    return parse(graph, zero=np.float32(0))


@pytest.mark.parametrize(("before", "after"), [(0, 0), (9, 2), (3, 20)])
def test_first_differing_tensor_is_named(check, before, after):
    model = chain_with_a_dispute(before, after)
    status, out, err = check(model, "--against", "onnxruntime", "--json")
    report = json.loads(out)
    assert status == 1
    assert [output["agrees"] for output in report["outputs"]] == [False, True]
    assert (report["first"]["name"], report["first"]["operator"]) == ("disputed", "Clip")
    assert 'differs is "disputed", from Clip node' in err


def test_rewrite_is_blamed_for_its_rounding_when_none_is_allowed(check):
    model = parse("""(float[2, 33, 8] q, float[2, 8, 33] k, float[2, 33, 8] v) => (float[] y) {
        scores = MatMul(q, k)
        weights = Softmax(scores)
        attended = MatMul(weights, v)
        y = Neg(attended)
    }""")
    assert check(model)[0] == 0
    status, _, err = check(model, "--tolerance", "0")
    assert status == 1
    assert 'differs is "weights"' in err  # A rewrite makes its division a multiplication.


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        (np.float32([1, 4.5]), np.float32([1, 4]), 0.125),
        (np.float32([np.nan, -np.inf, 3]), np.float32([np.nan, -np.inf, 2]), 0.5),
        (np.float32([np.nan, 1]), np.float32([1, 1]), np.inf),
        (np.float32([0]), np.float32([0]), 0),
        (np.float32([]), np.float32([]), 0),
        (np.float32([1]), np.float64([1]), np.inf),
        (np.float32([1]), np.float32(1), np.inf),
        (np.int64([2**60]), np.int64([2**60 + 1]), np.inf),
        ([{"a": 1.0, "b": 1.0}], [{"b": 2.0, "a": 1.0}], 0.5),
        ([np.float32([1])], [], np.inf),
    ],
)
def test_error_is_a_share_of_the_largest_value(result, expected, error):
    found = measure("y", result, expected, tolerance=0.2)
    assert (found.error, found.agrees) == (error, error <= 0.2)
