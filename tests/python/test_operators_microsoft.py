"""The float operators of com.microsoft, judged by ONNX Runtime, which defines them."""

import numpy as np
import pytest

import tensmith
from operator_cases import Case, Random, assert_close, by_formula, by_onnxruntime, each, small

BATCH, LENGTH, PAST, HEADS, WIDTH = 2, 5, 3, 4, 16
HIDDEN, TOTAL = HEADS * WIDTH, PAST + LENGTH
TOKENS = small(BATCH, LENGTH, HIDDEN)
TABLE = small(20, WIDTH // 2)


def microsoft(name, operator, *inputs, reference=by_onnxruntime, **keywords):
    return Case(name, f"com.microsoft:{operator}", *inputs, reference=reference, **keywords)


def int32(*values):
    return np.array(values, np.int32)


def flags(*shape):
    """A mask that keeps the first key, so that no query is left with padding alone."""
    mask = np.random.default_rng(0).integers(0, 2, shape, np.int32)
    mask[..., 0] = 1
    return mask


def ids(limit, *shape, dtype=np.int32):
    return Random(shape, dtype, 0, limit)


ELEMENTWISE = [
    microsoft("plain", "Gelu", (3, 37)),
    microsoft("plain", "Gelu", Random((3, 37), np.float16)),
    microsoft("plain", "BiasGelu", (2, 3, 37), (37,)),
    microsoft("plain", "FastGelu", (2, 3, 37)),
    microsoft("bias", "FastGelu", (2, 3, 37), (37,)),
    microsoft("default", "QuickGelu", (3, 37)),
    microsoft("silu", "QuickGelu", (3, 37), alpha=1.0),
]

PRODUCTS = [
    microsoft("scaled", "FusedMatMul", small(2, 3, 5, 7), small(7, 9), alpha=0.5),
    microsoft("transposed", "FusedMatMul", small(3, 7, 5), small(3, 9, 7), transA=1, transB=1),
    microsoft("vector", "FusedMatMul", small(7), small(9, 7), transA=1, transB=1),
    microsoft("batch_a", "FusedMatMul", small(5, 2, 3, 7), small(2, 3, 7, 9), transBatchA=1),
    microsoft(
        "batch_b", "FusedMatMul", small(2, 3, 5, 7), small(9, 2, 3, 7), transBatchB=1, transB=1
    ),
]

IMAGE, FILTERS, MATRICES = small(2, 3, 7, 6), small(5, 3, 3, 2), (small(4, 7), small(9, 7), (9,))
ACTIVATED = {"Relu": None, "Clip": [-0.5, 1.0], "LeakyRelu": [0.3], "HardSigmoid": [0.3, 0.4]}
PRODUCTS += [
    *(
        microsoft(name, "FusedConv", IMAGE, FILTERS, activation=name, activation_params=parameters)
        for name, parameters in ACTIVATED.items()
    ),
    microsoft("residual", "FusedConv", IMAGE, FILTERS, (5,), (2, 5, 5, 5), activation="Tanh"),
    microsoft("Sigmoid", "FusedGemm", *MATRICES, transB=1, beta=0.5, activation="Sigmoid"),
    microsoft("Elu", "FusedGemm", *MATRICES, transB=1, activation="Elu", activation_alpha=0.7),
]

ROWS, ROW = (2, 3, 37), (37,)
EMBEDDINGS = (11, 37), (9, 37), (2, 37), ROW, ROW
NORMALIZATIONS = [
    Case("early", "LayerNormalization", ROWS, ROW, ROW, opset=11, reference=by_onnxruntime),
    Case("plain", "SimplifiedLayerNormalization", ROWS, ROW, outputs=2, reference=by_onnxruntime),
    Case("axis", "SimplifiedLayerNormalization", ROWS, (3, 37), axis=1, reference=by_onnxruntime),
    microsoft("plain", "SkipLayerNormalization", ROWS, ROWS, ROW, epsilon=0.1),
    microsoft("beta_and_bias", "SkipLayerNormalization", ROWS, (3, 37), ROW, ROW, ROW),
    microsoft("bias", "SkipLayerNormalization", ROWS, (1, 3, 37), ROW, None, ROW),
    microsoft("plain", "SkipSimplifiedLayerNormalization", (5, 37), (5, 37), ROW),
    microsoft("bias", "SkipSimplifiedLayerNormalization", ROWS, ROWS, ROW, ROW, epsilon=0.1),
    microsoft(
        "default_epsilon",
        "SkipSimplifiedLayerNormalization",
        *[Random(ROWS, np.float32, -1e-4, 1e-4)] * 2,
        ROW,
    ),
    microsoft(
        "masked",
        "EmbedLayerNormalization",
        ids(11, 2, 7),
        ids(2, 2, 7),
        *EMBEDDINGS,
        np.tri(2, 7, 3, dtype=np.int32),
        outputs=3,
    ),
    microsoft(
        "positions_without_segments",
        "EmbedLayerNormalization",
        ids(11, 2, 7),
        None,
        *EMBEDDINGS[:2],
        None,
        ROW,
        ROW,
        None,
        ids(9, 1, 7),
        outputs=2,
    ),
]


def attention(name, *rest, columns=3 * HIDDEN, **keywords):
    weights = Random((HIDDEN, columns), np.float32, -0.2, 0.2)
    inputs = TOKENS, weights, small(columns), *rest
    return microsoft(name, "Attention", *inputs, num_heads=HEADS, **keywords)


def multi_head(name, *inputs, **keywords):
    return microsoft(name, "MultiHeadAttention", TOKENS, *inputs, num_heads=HEADS, **keywords)


def cache(length, heads=HEADS, batch=BATCH):
    return small(batch, heads, length, WIDTH)


def grouped(name, length, last, held, *rest, packed=False, **keywords):
    """`last` is each row's last position, and `held` is the length of the caches."""
    batch, shared = len(last), HIDDEN // 2
    inputs = [small(batch, length, hidden) for hidden in (HIDDEN, shared, shared)]
    if packed:
        inputs = [small(batch, length, 2 * HIDDEN), None, None]
    inputs += [None if held is None else cache(held, HEADS // 2, batch)] * 2
    inputs += [int32(*last), np.int32(max(last) + 1), *rest]
    keywords |= {"num_heads": HEADS, "kv_num_heads": HEADS // 2, "outputs": 3}
    return microsoft(name, "GroupQueryAttention", *inputs, **keywords)


STACKED_PAST = small(2, BATCH, HEADS, PAST, WIDTH)
CROSS = small(BATCH, 7, HIDDEN)
ATTENTIONS = [
    attention("plain"),
    attention("scale", scale=0.5),
    attention("lengths", int32(5, 2)),
    attention("ends_and_starts", int32(5, 4, 2, 1)),
    attention("key_flags", flags(BATCH, LENGTH)),
    attention("pair_flags", flags(BATCH, LENGTH, LENGTH)),
    attention("mild_filter", flags(BATCH, LENGTH), mask_filter_value=-1.0),
    attention("score_bias", flags(BATCH, LENGTH), None, small(1, HEADS, LENGTH, LENGTH)),
    attention("causal", unidirectional=1),
    attention("narrow_values", columns=2 * HIDDEN + 12, qkv_hidden_sizes=[HIDDEN, HIDDEN, 12]),
    attention("past", flags(BATCH, TOTAL), STACKED_PAST, unidirectional=1, outputs=2),
    multi_head("plain", TOKENS, TOKENS),
    multi_head("cross_with_bias", CROSS, small(BATCH, 7, 12), small(2 * HIDDEN + 12)),
    multi_head("cached_cross", cache(7), cache(7), small(3 * HIDDEN)),
    multi_head("lengths", CROSS, CROSS, None, int32(7, 3)),
    multi_head("key_flags", CROSS, CROSS, None, flags(BATCH, 7), small(BATCH, 1, LENGTH, 7)),
    multi_head("causal", TOKENS, TOKENS, unidirectional=1, outputs=3),
    multi_head("causal_cross", CROSS, CROSS, unidirectional=1),
    multi_head("causal_cached_cross", cache(7), cache(7), unidirectional=1),
    multi_head(
        "past",
        *(TOKENS, TOKENS, small(3 * HIDDEN), flags(BATCH, TOTAL), None, cache(PAST), cache(PAST)),
        unidirectional=1,
        outputs=3,
    ),
    grouped("prompt", 5, [4, 4], 0),
    grouped("prompt_without_cache", 5, [4, 4], None, scale=0.5),
    grouped("prompt_in_a_buffer", 5, [4], 9),
    grouped("step", 1, [6, 6], 6),
    grouped("later_prompt", 3, [6], 4),
    grouped("packed", 1, [6, 6], 6, packed=True),
    grouped("window", 7, [6], 0, local_window_size=3),
    grouped("window_step", 1, [6], 6, local_window_size=3),
    grouped("bidirectional", 5, [4, 4], 0, causal=0),
    grouped("rotary_prompt", 5, [4, 4], 0, TABLE, TABLE, do_rotary=1),
    grouped("rotary_step", 1, [6, 6], 6, TABLE, TABLE, do_rotary=1, rotary_interleaved=1),
    grouped("prompt_positions", 5, [4], 0, TABLE, TABLE, [[2, 3, 4, 5, 6]], do_rotary=1),
    grouped("step_positions", 1, [6, 6], 6, TABLE, TABLE, [[9], [2]], do_rotary=1),
    grouped("score_bias", 1, [6, 6], 6, None, None, None, small(2, HEADS, 1, 7)),
]

RESHAPED_WEIGHTS = [
    grouped("softcap", 5, [4], 0, softcap=0.5),
    grouped("smooth", 5, [4], 0, smooth_softmax=1),
    grouped("sinks", 1, [6], 6, None, None, None, None, (HEADS,)),
]

POSITIONS = ids(20, BATCH, LENGTH, dtype=np.int64)
ROTATIONS = [
    microsoft("positions", "RotaryEmbedding", TOKENS, POSITIONS, TABLE, TABLE),
    microsoft("offset", "RotaryEmbedding", cache(LENGTH), [4], TABLE, TABLE, interleaved=1),
    microsoft(
        "partial",
        "RotaryEmbedding",
        *(TOKENS, POSITIONS, small(20, 3), small(20, 3)),
        num_heads=HEADS,
        rotary_embedding_dim=6,
    ),
]


@each(ELEMENTWISE + PRODUCTS + NORMALIZATIONS + ATTENTIONS + RESHAPED_WEIGHTS + ROTATIONS)
def test_operator_matches_onnxruntime(case):
    case.check()


@each(ATTENTIONS)
def test_attention_becomes_the_primitive(case):
    feeds = case.arrays()
    kernels = tensmith.Session(case.model(feeds, {})).profile(feeds)["kernels"]
    assert [kernel["kind"] for kernel in kernels].count("attention") == 1


def test_rows_of_a_buffer_advance_separately():
    case = grouped("ragged", 1, [6, 2], 9, TABLE, TABLE, do_rotary=1)
    feeds = case.arrays()
    for name in "x3", "x4":  # ONNX Runtime clears what lies beyond a row's end.
        feeds[name][0, :, 6:] = feeds[name][1, :, 2:] = 0
    results = tensmith.Session(case.model(feeds, {})).run(feeds).values()
    for result, expected in zip(results, case.expected(feeds), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


def test_domain_need_not_be_imported():
    case = microsoft("unimported", "Gelu", ROW)
    feeds = case.arrays()
    model = case.model(feeds, {})
    del model.opset_import[1]
    assert_close(*tensmith.Session(model).run(feeds).values(), *by_onnxruntime(model, feeds))


def test_skip_normalization_gives_its_statistics_and_its_sum():
    def formula(x, skip, gamma, beta, bias):
        total = x + skip + bias
        mean, factor = total.mean(-1, keepdims=True), 1 / total.std(-1, keepdims=True)
        return (total - mean) * factor * gamma + beta, mean, factor, total

    inputs = ROWS, ROWS, ROW, ROW, ROW
    reference = by_formula(formula)
    microsoft("all", "SkipLayerNormalization", *inputs, outputs=4, reference=reference).check()


@pytest.mark.parametrize(
    ("case", "message", "error"),
    [
        (attention("rotary", do_rotary=1), "do_rotary", tensmith.UnsupportedError),
        (multi_head("packed"), "packed", tensmith.UnsupportedError),
        (attention("mask", int32(1, 2, 3)), "the mask", tensmith.ModelError),
        (attention("sizes", qkv_hidden_sizes=[4, 4, 4]), "does not split", tensmith.ModelError),
        (grouped("short", 5, [2], 0), "total_sequence_length is 3", tensmith.Error),
    ],
    ids=lambda value: getattr(value, "id", ""),
)
def test_refusal_names_the_cause(case, message, error):
    case.check_refused(message, error)
