"""Models of speech, whose shapes depend on their data."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import model_files
import tensmith
from comparison import BOUND, Pair, open_onnxruntime


@pytest.mark.parametrize(
    ("file", "rate", "batch"),
    [
        ("silero_vad.onnx", 16000, 1),
        ("silero_vad.onnx", 8000, 3),
        ("silero_vad_16k_op15.onnx", 16000, 2),
    ],
)
def test_silero_vad_follows_a_stream(file, rate, batch):
    pair = Pair(model_files.packages("silero-vad") / "silero_vad/data" / file)
    chunks, size = 30, rate * 36 // 1000
    time = np.arange(batch * chunks * size).reshape(batch, chunks, size) / rate
    voice = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 20)) * np.sin(9 * time)
    audio = 0.2 * voice + 0.01 * np.random.default_rng(0).standard_normal(time.shape)
    states, chances = [np.zeros((2, batch, 128), np.float32)] * 2, []
    for chunk in audio.astype(np.float32).swapaxes(0, 1):
        feeds = ({"input": chunk, "state": state, "sr": np.array(rate)} for state in states)
        outputs = pair.run(*feeds)
        states = [output["stateN"] for output in outputs]
        chances.append(outputs[0]["output"])
    assert np.ptp(chances) > 0.1
    assert pair.session.statistics.plans_built == 1


def with_fixed_noise(model):
    """Makes each RandomNormalLike take its numbers from the front of one stored list."""
    noise = np.random.default_rng(0).standard_normal(1 << 18, np.float32)
    stored = {"noise": noise, "front": np.int64([0])}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type != "RandomNormalLike":
            continue
        [like], [y] = node.input, node.output
        node.CopyFrom(helper.make_node("Reshape", [f"{y}/flat", f"{y}/shape"], [y]))
        for step in (
            helper.make_node("Slice", ["noise", "front", f"{y}/size"], [f"{y}/flat"]),
            helper.make_node("ReduceProd", [f"{y}/shape"], [f"{y}/size"]),
            helper.make_node("Shape", [like], [f"{y}/shape"]),
        ):
            model.graph.node.insert(index, step)
    return model


class ConvTranspose(OpRun):
    """Along one axis. onnx's own takes minutes."""

    def _run(self, x, w, b, pads, strides, **_):
        [stride], length, size = strides, x.shape[2], w.shape[2]
        y = np.zeros((len(x), w.shape[1], (length - 1) * stride + size))
        for tap in range(size):
            y[:, :, tap::stride][:, :, :length] += w[:, :, tap].T @ x
        return (y[:, :, pads[0] : y.shape[2] - pads[1]] + b[:, None],)


def in_float64(model):
    tensors = [*model.graph.initializer]
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.TENSOR:
                tensors.append(attribute.t)
            if (node.op_type, attribute.name, attribute.i) == (
                "Cast",
                "to",
                onnx.TensorProto.FLOAT,
            ):
                attribute.i = onnx.TensorProto.DOUBLE
    for x in tensors:
        if x.data_type == x.FLOAT:
            x.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(x).astype(float), x.name))
    return model


def test_piper_voice():
    """The voice magnifies rounding so much that ONNX Runtime is itself 1.1e-4 from the exact
    waveform. So the reference is onnx's evaluator, in float64."""
    model = with_fixed_noise(onnx.load(model_files.piper_voice()))
    session = tensmith.Session(model)
    reference = ReferenceEvaluator(in_float64(model), new_ops=[ConvTranspose])
    # "Hello world." and "Hello.", with the blank that the voice expects after each phoneme.
    for phonemes in [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17], [20, 59, 24, 120, 27]:
        ids = np.int64([[1, 0, *np.ravel([(i, 0) for i in phonemes]), 10, 0, 2]])
        scales = np.float32([0.667, 1, 0.8])
        feeds = {"input": ids, "input_lengths": np.int64([ids.size]), "scales": scales}
        [exact] = reference.run(None, feeds | {"scales": scales.astype(float)})
        peak, waveform = np.abs(exact).max(), session.run(feeds)["output"]
        assert peak > 0.05
        np.testing.assert_allclose(waveform, np.float32(exact), 0, BOUND * peak, strict=True)
        plans = session.statistics.plans_built
        session.run(feeds)
        assert session.statistics.plans_built == plans


def declare_outputs(model, names):
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))


def feed_in_place_of(model, name):
    node = next(node for node in model.graph.node if name in node.output)
    node.output[0] = f"{name}/unused"
    model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))


@pytest.mark.large
def test_kokoro():
    """Two steps amplify rounding: the sine of a phase of many thousand radians, and the angle of a
    spectrum, which jumps at pi. Each is compared before, and both runtimes go on from one value.
    """
    generator = "/decoder/decoder/generator"
    phase, sine, magnitude, spectrum = (
        f"{generator}/{node}_output_0"
        for node in ("m_source/l_sin_gen/Transpose_3", "m_source/l_sin_gen/Sin", "Sqrt", "Concat_3")
    )
    model = onnx.load(
        model_files.downloaded("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    )
    feeds = {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32),
        "speed": np.float32([1]),
    }
    declare_outputs(model, [sine, spectrum])
    shared = open_onnxruntime(model).run([sine, spectrum], feeds)
    del model.graph.output[1:]
    declare_outputs(model, [phase, magnitude])
    for name, value in zip([sine, spectrum], shared, strict=True):
        feed_in_place_of(model, name)
        feeds[name] = value
    results, _ = Pair(model).run(feeds)
    assert np.abs(results["waveform"]).max() > 0.05
