"""MiniLM, as PyTorch's two exporters and ONNX Runtime's tools write it."""

import numpy as np
import onnx
import pytest
from onnxruntime.transformers import float16, optimizer

import model_files
import tensmith
from comparison import Pair, open_onnxruntime

LAYERS = 6


def minilm(file="model.onnx"):
    return model_files.downloaded("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def sentences(session, batch, length):
    """The first row is full, and each of the others has more padding than the one before."""
    mask = np.int64(np.arange(length) < np.linspace(length, length // 2, batch)[:, None])
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    return {info.name: feeds[info.name] for info in session.inputs}


def check_encoder(pair):
    for batch, length in (1, 7), (3, 45):
        feeds = sentences(pair.session, batch, length)
        pair.run(feeds)
    assert pair.count_kernels(feeds, "attention") == LAYERS


@pytest.mark.large
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_export_from_pytorch(exporter):
    check_encoder(Pair(model_files.exported(exporter) / "model.onnx"))


def test_file_of_fused_operators():
    model = optimizer.optimize_model(str(minilm()), "bert", 12, 384, opt_level=0).model
    fused = {node.op_type for node in model.graph.node if node.domain == "com.microsoft"}
    assert fused >= {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    check_encoder(Pair(model))


def test_float16_file():
    model = float16.convert_float_to_float16(onnx.load(minilm()), keep_io_types=True)
    pair = Pair(model, precision="float16")
    pair.run(sentences(pair.session, 3, 45))


def check_quantized(model):
    """One different rounding moves a whole step, so both are judged by the float32 model."""
    session = tensmith.Session(model)
    feeds = sentences(session, 3, 45)
    [result] = session.run(feeds).values()
    [expected], [exact] = (open_onnxruntime(file).run(None, feeds) for file in (model, minilm()))
    assert np.linalg.norm(result - exact) <= 1.5 * np.linalg.norm(expected - exact)


def test_int8_file():
    check_quantized(minilm("model_quantized.onnx"))
