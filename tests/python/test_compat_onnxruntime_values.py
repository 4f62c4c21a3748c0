"""OrtValue, IOBinding and run_async. Each test runs on ONNX Runtime too, which shows that what it
expects is right."""

import queue
import threading

import numpy as np
import onnx
import onnxruntime as real
import pytest

import tensmith.compat.onnxruntime as ours
from tiny_models import X, Y, layer, parse

pytestmark = pytest.mark.parametrize("ort", [ours, real], ids=["ours", "real"])


def open_session(ort, model=None):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 4
    return ort.InferenceSession((model or layer()).SerializeToString(), options)


def assert_same(results, expected):
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, reference, strict=True)


def test_a_value_shares_its_arrays_memory(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 4], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 32)
    assert value.data_ptr() == x.ctypes.data == ort.OrtValue.from_dlpack(x).data_ptr()
    value.update_inplace(X.T.copy().T * 2)
    assert_same([x, value.numpy(), np.asarray(value), np.from_dlpack(value)], [X * 2] * 4)
    assert_same([ort.OrtValue.ortvalue_from_numpy(X.T).numpy()], [X.T])


def test_onnxs_numbers_name_types(ort):
    bits = np.ones(2, np.uint16)
    values = [
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16),
        ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.DOUBLE),
        ort.OrtValue.ortvalue_from_shape_and_type([2], np.int8),
    ]
    assert [x.data_type() for x in values] == ["tensor(bfloat16)", "tensor(double)", "tensor(int8)"]


def test_values_go_in_and_come_out(ort):
    session, feed = open_session(ort), {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    assert_same(session.run(None, feed), [Y, -X])
    assert_same([x.numpy() for x in session.run_with_ort_values(["negated", "y"], feed)], [-X, Y])


def test_a_sequence_passes_between_sessions(ort):
    split = open_session(
        ort, parse("(float[2, 4] x) => (seq(float[1, 4]) y) { y = SplitToSequence(x) }")
    )
    join = parse("(seq(float[1, 4]) x) => (float[?, ?] y) { y = ConcatFromSequence<axis = 1>(x) }")
    [value] = split.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert value.is_tensor_sequence() and not value.is_tensor()
    assert value.data_type() == "seq(tensor(float))"
    [joined] = open_session(ort, join).run_with_ort_values(None, {"x": value})
    assert_same([joined.numpy()], [X.reshape(1, 8)])


def test_a_binding_follows_its_arrays_from_run_to_run(ort):
    session, x = open_session(ort), X.copy()
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("negated")
    binding.bind_output("y", "cpu")
    assert [value.has_value() for value in binding.get_outputs()] == [False, False]
    session.run_with_iobinding(binding)
    values, copies = binding.get_outputs(), binding.copy_outputs_to_cpu()
    x *= 2
    session.run_with_iobinding(binding, ort.RunOptions())
    assert_same([*copies, *(value.numpy() for value in values)], [-X, Y, -2 * X, 2 * Y])
    binding.bind_output("negated")  # The earlier value is now the caller's alone.
    x *= 2
    session.run_with_iobinding(binding)
    assert_same([values[0].numpy(), *binding.copy_outputs_to_cpu()], [-2 * X, -4 * X, 4 * Y])


def test_a_run_writes_to_the_callers_memory(ort):
    session, x, y = open_session(ort), X.copy(), np.zeros_like(Y)
    negated = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("negated", negated)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert_same([y, negated.numpy()], [Y, -X])
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_a_state_is_updated_in_place(ort):
    session = open_session(ort, parse("(float[2, 4] x) => (float[2, 4] y) { y = Add(x, x) }"))
    state, binding = ort.OrtValue.ortvalue_from_numpy(X.copy()), session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert_same([state.numpy()], [8 * X])


def test_mistakes_raise_the_same_built_in_errors(ort):
    session, value = open_session(ort), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding, misfit = session.io_binding(), session.io_binding()
    misfit.bind_ortvalue_input("x", value)
    misfit.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([9, 9], np.float32))
    for error, call, *arguments in [
        (RuntimeError, ort.OrtValue.ortvalue_from_numpy, np.array(["text"])),
        (RuntimeError, ort.OrtValue.ortvalue_from_numpy, X, "cuda"),
        (RuntimeError, value.update_inplace, Y),
        (RuntimeError, binding.bind_cpu_input, "absent", X),
        (RuntimeError, session.run_with_iobinding, binding),
        (RuntimeError, session.run_with_iobinding, misfit),
        (ValueError, open_session(ort).run_with_iobinding, binding),
        (ValueError, lambda: binding.bind_output("y", buffer_ptr=value.data_ptr())),
        (ValueError, session.run_async, None, {}, print, None),
    ]:
        with pytest.raises(error):
            call(*arguments)


def test_run_async_calls_back_from_another_thread(ort):
    session, answers, misshapen = open_session(ort), queue.Queue(), X.T.copy()

    def callback(results, tag, message):
        answers.put(([x.copy() for x in results], tag, message, threading.get_ident()))

    session.run_async(None, {"x": X}, callback, "good")
    results, tag, message, thread = answers.get(timeout=120)
    assert (tag, message) == ("good", "") and thread != threading.get_ident()
    assert_same(results, [Y, -X])
    session.run_async(["y"], {"x": misshapen}, callback, "bad")
    results, tag, message, _ = answers.get(timeout=120)
    assert (results, tag) == ([], "bad") and "x" in message
