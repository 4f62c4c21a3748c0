"""What embed_sentences.py runs offline: a model with MiniLM's inputs and output, and no training.

Each run of three letters gets a random vector, so sentences are alike if they are spelt alike.
"""

import zlib

import numpy as np
import onnx.numpy_helper
import onnx.parser

VOCABULARY, WIDTH = 4096, 384

GRAPH = f"""
<ir_version: 8, opset_import: ["": 17]>
trigrams (int64[batch, length] input_ids, int64[batch, length] attention_mask,
          int64[batch, length] token_type_ids) => (float[batch, length, {WIDTH}] last_hidden_state)
{{
    vectors = Gather(table, input_ids)
    mixed = MatMul(vectors, mixer)
    last_hidden_state = Tanh(mixed)
}}
"""


def build() -> bytes:
    random = np.random.default_rng(0)
    weights = {
        "table": random.standard_normal((VOCABULARY, WIDTH), np.float32),
        "mixer": random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5,
    }
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model.SerializeToString()


def tokenize(sentence: str) -> list[int]:
    text = f" {sentence.lower()} ".encode()
    return [zlib.crc32(text[i : i + 3]) % VOCABULARY for i in range(len(text) - 2)]
