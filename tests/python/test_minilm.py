"""The real all-MiniLM-L6-v2, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import tensmith


def padded_batch(lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    random = np.random.default_rng(lengths)
    return {
        "input_ids": random.integers(1000, 30000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape) * mask,
    }


@pytest.fixture(scope="module")
def reference(minilm):
    return onnxruntime.InferenceSession(minilm, providers=["CPUExecutionProvider"])


def test_agrees_with_onnx_runtime(minilm, reference, instruction_set):
    session = tensmith.Session(minilm, instruction_set=instruction_set)
    for lengths in [1], [16], [128], [37, 5, 20], [3, 131]:
        inputs = padded_batch(lengths)
        [expected] = reference.run(None, inputs)
        [result] = session.run(inputs).values()
        bound = 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=bound, strict=True)


def test_same_bits_on_any_number_of_threads(minilm):
    sessions = [tensmith.Session(minilm, threads) for threads in (1, 2, 5)]
    for lengths in [7], [128], [70, 9, 33]:
        inputs = padded_batch(lengths)
        results = {session.run(inputs)["last_hidden_state"].tobytes() for session in sessions}
        assert len(results) == 1


def test_a_new_length_packs_no_weight(minilm):
    session = tensmith.Session(minilm)
    session.run(padded_batch([16]))
    packed = session.statistics.weights_packed
    assert packed > 0
    for lengths in [1], [2], [17], [128], [9, 40]:
        session.run(padded_batch(lengths))
    assert session.statistics.weights_packed == packed


def test_a_token_outside_the_vocabulary_is_an_error(minilm):
    inputs = padded_batch([4])
    inputs["input_ids"][0, 2] = 30522
    with pytest.raises(tensmith.InputError, match=r"Gather.*word_embeddings"):
        tensmith.Session(minilm).run(inputs)


def test_two_hundred_lengths_start_the_compiler_at_most_three_times(minilm, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path))
    session = tensmith.Session(minilm, compile="always")
    interpreter = tensmith.Session(minilm, compile="never")
    for length in range(1, 201):
        inputs = padded_batch([length])
        [result] = session.run(inputs).values()
        if length % 33 == 1:
            assert result.tobytes() == interpreter.run(inputs)["last_hidden_state"].tobytes()
            assert session.profile(inputs)["tier"] == "compiled"
    assert 1 <= session.statistics.compiler_starts <= 3
