"""CINN's interface around the operations: types, programs, computations, seeds and errors."""

import numpy as np
import pytest

import tensmith
from distributions import assert_unrelated
from tensmith.compat.cinn import common, frontend, runtime
from tensmith.compat.cinn.common import DefaultHostTarget, Float, Target
from tensmith.compat.cinn.framework import Scope
from tensmith.compat.cinn.frontend import Computation, NetBuilder, Variable

TARGET = DefaultHostTarget()
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def start():
    builder = NetBuilder("test")
    return builder, builder.create_input(Float(32), [2, 3], "x")


def fetch(program, feeds, wanted, **options):
    tensors = program.build_and_get_output(TARGET, [*feeds], [*feeds.values()], wanted, **options)
    return [tensor.numpy(TARGET) for tensor in tensors]


def test_types_and_targets():
    types = [common.Bool(), common.Int(8), common.UInt(64), common.Float16(), common.BFloat16()]
    names = ["bool", "int8", "uint64", "float16", "bfloat16"]
    assert [common.type_of(name) for name in names] == types
    assert [NetBuilder().create_input(each, [1], "x").type() for each in types] == names
    assert [each.is_float16() for each in types] == [False, False, False, True, False]
    assert Float(32).is_float(32)
    assert not Float(32).is_float(64)
    target = Target()
    assert not target.defined()
    target.os, target.arch, target.bits = Target.OS.Linux, Target.Arch.X86, Target.Bit.k64
    assert target.defined()


def test_a_program_lists_its_instructions():
    common.reset_name_id()
    builder, x = start()
    total = builder.reduce_sum(builder.add(x, builder.constant(1.0, "one", "float32")), [0])
    program = builder.build()
    assert (str(total), total.shape(), total.type()) == ("var_1", [3], "float32")
    assert [line.get_op_type() for line in program] == ["constant", "elementwise_add", "reduce_sum"]
    assert [variable.id() for variable in program[1].get_inputs()] == ["x", "one"]
    assert (program.get_inputs(), program[2].get_outputs()) == ([x], [total])
    assert "var_0 = elementwise_add(x, one)" in str(program)
    assert builder.build().size() == 0


def test_feeds_take_any_shape_and_any_variable_is_fetched():
    builder, x = start()
    builder.create_input("int32", [4], "unused")
    positive = builder.relu(x)
    doubled = builder.add(positive, positive)
    found = fetch(builder.build(), {x: X.ravel().astype(float)}, [doubled, x, positive, doubled])
    np.testing.assert_array_equal(found, [2 * X.clip(0), X, X.clip(0), 2 * X.clip(0)], strict=True)


def test_a_scope_carries_tensors_from_one_program_to_the_next():
    builder, x = start()
    scope, y = Scope(), builder.negative(x)
    fetch(builder.build(), {x: X}, [y], scope=scope)
    z = builder.multiply(x, y)
    np.testing.assert_array_equal(fetch(builder.build(), {}, [z], scope=scope), [-X * X])
    assert scope.get_tensor(y.id()).shape() == [2, 3]


def test_a_variable_can_be_declared_until_it_is_used():
    builder, x = NetBuilder(), Variable("x").set_type(Float(32)).set_shape([2, 3])
    y = builder.abs(x)
    with pytest.raises(tensmith.ArgumentError, match="after it was fixed"):
        builder.abs(x.set_shape([6]))
    x.set_shape([2, 3])
    np.testing.assert_array_equal(fetch(builder.build(), {x: X}, [y]), [abs(X)])


def test_a_computation_runs_many_times():
    builder, x = start()
    y = builder.scale(builder.relu(x), 2.0)
    computation = Computation.build_and_compile(TARGET, builder, Computation.CompileOptions())
    assert computation.get_all_tensor_names() == ["x", str(y)]
    result = computation.get_tensor(str(y))
    for data in X, -X:
        computation.get_tensor("x").from_numpy(data, TARGET)
        computation.execute()
        np.testing.assert_array_equal(result.numpy(TARGET), 2 * data.clip(0), strict=True)


def test_passes_drop_dead_code_and_count_kernels():
    builder, x = start()
    y = builder.tanh(builder.add(builder.exp(x), x))
    builder.sin(x)
    program = builder.build()
    passes = frontend.get_default_program_pass() + frontend.get_default_graph_pass()
    assert program.apply_pass({str(y)}, TARGET, ["Decomposer", "OpFusion"]) == 1
    assert program.size() == 4
    assert program.apply_pass({str(y)}, TARGET, passes) == 1
    assert program.size() == 3
    found = fetch(program, {x: X}, [y], passes=passes)
    np.testing.assert_allclose(found, [np.tanh(np.exp(X) + X)], 1e-6)


def test_the_global_seed_is_looked_up_at_run_time():
    builder = NetBuilder()
    draws = [builder.gaussian_random([2000], seed=seed) for seed in (0, 0, 5)]
    program = builder.build()
    assert (runtime.seed(3), runtime.seed(0)) == (3, 3)
    first, second = fetch(program, {}, draws), fetch(program, {}, draws)
    for a, b in [*zip(first, second, strict=True), first[:2]]:
        assert_unrelated(a, b)
    runtime.seed(4)
    other = fetch(program, {}, draws)
    assert_unrelated(other[0], first[0])
    np.testing.assert_array_equal(other[2], first[2])
    runtime.seed(3)
    np.testing.assert_array_equal(fetch(program, {}, draws), first)
    runtime.clear_seed()
    assert runtime.seed(0) == 0
    np.testing.assert_array_equal(fetch(program, {}, draws), second)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.add(x, b.create_input("float64", [1], "y")), "float32 and float64"),
        (lambda b, x: b.add(x, b.create_input("float32", [2], "y")), "do not broadcast"),
        (lambda b, x: b.add(x, b.create_input("float32", [3], "y"), 2), "between -1 and 1"),
        (lambda b, x: b.add(x, 1.0), "takes a Variable"),
        (lambda b, x: b.cast(x, "complex64"), "must be one of"),
        (lambda b, x: b.reshape(x, [4]), "6 elements"),
        (lambda b, x: b.broadcast_to(x, [3]), "cannot be broadcast"),
        (lambda b, x: b.split(x, [2], 1), "equal parts"),
        (lambda b, x: b.pool2d(x, "median", [2, 2]), "max, avg"),
        (lambda b, x: b.randint([2]), "empty"),
        (lambda b, x: b.gaussian_random([2], dtype="int32"), "floats"),
        (lambda b, x: b.fill_constant([2], "many"), "no number"),
        (lambda b, x: b.create_input("float32", [-1], "y"), "negative"),
        (lambda b, x: b.relu_grad(b.create_input("float32", [7], "d"), x), "the result would be"),
        (lambda b, x: b.conv(x, x, conv_type="backward_data"), "output_shape"),
        (lambda b, x: b.fft(x), "does not offer"),
        (lambda b, x: frontend.Interpreter(["x"], [[1]]), "does not offer"),
    ],
)
def test_a_mistake_in_building_raises_and_adds_nothing(mistake, message):
    builder, x = start()
    with pytest.raises(tensmith.Error, match=message):
        mistake(builder, x)
    assert builder.build().size() == 0


def test_mistakes_in_running_raise():
    builder, x = start()
    y = builder.relu(x)
    run = builder.build().build_and_get_output
    for arguments, message in [
        ((TARGET, [x], [X[0]], [y]), "is given 3 elements"),
        ((TARGET, [], [], [y]), '"x" is not fed'),
        ((TARGET, [x, y], [X, X], [y]), "computed by the program"),
        ((TARGET, [x], [X], [Variable("z")]), 'no variable "z"'),
        ((TARGET, [x], [X], [y], ["Polish"]), 'no pass "Polish"'),
    ]:
        with pytest.raises(tensmith.Error, match=message):
            run(*arguments)


def test_the_gpu_target_follows_what_is_usable():
    gpus = [device for device in tensmith.devices() if device.device == "cuda:0"]
    assert common.is_compiled_with_cuda() == bool(gpus)
    assert common.is_compiled_with_cudnn() == any("cuDNN" in gpu.runtime for gpu in gpus)
    target = common.DefaultNVGPUTarget()
    assert common.DefaultTarget() == common.get_target() == (target if gpus else TARGET)
    builder, x = start()
    y = builder.relu(x)
    program = builder.build()
    if gpus:
        (result,) = program.build_and_get_output(target, [x], [X], [y])
        np.testing.assert_array_equal(result.numpy(target), np.maximum(X, 0), strict=True)
    else:
        with pytest.raises(tensmith.UnsupportedError, match='"cuda" cannot be used'):
            program.build_and_get_output(target, [x], [X], [y])
        with pytest.raises(tensmith.UnsupportedError, match='"cuda" cannot be used'):
            Computation.compile(target, program)
    np.testing.assert_array_equal(fetch(program, {x: X}, [y])[0], np.maximum(X, 0), strict=True)
