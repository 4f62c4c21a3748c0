"""MiniLM, as PyTorch's two exporters and ONNX Runtime's tools write it."""

import numpy as np
import pytest
from onnxruntime.transformers import optimizer

import model_files
from comparison import Pair

LAYERS = 6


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
    path = model_files.downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = optimizer.optimize_model(str(path), "bert", 12, 384, opt_level=0).model
    fused = {node.op_type for node in model.graph.node if node.domain == "com.microsoft"}
    assert fused >= {"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}
    check_encoder(Pair(model))
