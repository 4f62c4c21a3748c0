"""Decoders with caches, as Optimum exports them."""

import numpy as np
import pytest

import model_files
from comparison import Pair

pytestmark = pytest.mark.large


def empty_cache(pair):
    """Each is [batch, heads, length, width], of which the model fixes the heads and the width."""
    return {
        info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), np.float32)
        for info in pair.session.inputs
        if info.name.startswith("past_key_values")
    }


def decode(pair, prompt, count, other_feeds):
    """Greedy tokens, on which both must agree. Each runtime builds its own cache.

    `other_feeds` is given the number of tokens in the cache, and that of the new ones.
    """
    caches, tokens, cached = [empty_cache(pair), empty_cache(pair)], list(prompt), 0
    for _ in range(count):
        shared = {"input_ids": np.int64([tokens[cached:]])} | other_feeds(cached, len(tokens))
        outputs = pair.run(*(shared | cache for cache in caches))
        [token] = {int(output["logits"][0, -1].argmax()) for output in outputs}
        for cache, output in zip(caches, outputs, strict=True):
            for name in cache:
                # A merged decoder gives the encoder's keys and values only on its first step.
                if not (cached and ".encoder." in name):
                    cache[name] = output[name.replace("past_key_values", "present")]
        cached = len(tokens)
        tokens.append(token)
    return tokens[len(prompt) :]


def test_distilgpt2_gives_the_same_64_tokens():
    pair = Pair(model_files.exported("distilgpt2") / "model.onnx")

    def positions(cached, total):
        ids = np.arange(total)[None]
        return {"attention_mask": np.ones_like(ids), "position_ids": ids[:, cached:]}

    prompt = [464, 2106, 286, 262, 17050, 6140, 351]  # "The history of the compiler begins with"
    assert len(set(decode(pair, prompt, 64, positions))) > 5
    assert pair.session.statistics.weights_packed == 6 * 4 + 1  # Once, for all 64 lengths.


def encoder_feeds(**fixed):
    return lambda cached, _: fixed | {"use_cache_branch": np.array([cached > 0])}


def test_t5_translates_through_its_merged_decoder():
    folder = model_files.exported("t5-small")
    # "translate English to German: The house is wonderful."
    ids = np.int64([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]])
    mask = np.ones_like(ids)
    encoded, _ = Pair(folder / "encoder_model.onnx").run({"input_ids": ids, "attention_mask": mask})
    feeds = encoder_feeds(
        encoder_hidden_states=encoded["last_hidden_state"], encoder_attention_mask=mask
    )
    tokens = decode(Pair(folder / "decoder_model_merged.onnx"), [0], 6, feeds)
    assert tokens == [644, 4598, 229, 19250, 5, 1]  # "Das Haus ist wunderbar."


def test_whisper_decodes_through_its_merged_decoder():
    folder = model_files.exported("whisper-tiny")
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    encoded, _ = Pair(folder / "encoder_model.onnx").run({"input_features": features})
    prompt = [50258, 50259, 50359, 50363]  # Transcribe English, without timestamps.
    feeds = encoder_feeds(encoder_hidden_states=encoded["last_hidden_state"])
    decode(Pair(folder / "decoder_model_merged.onnx"), prompt, 12, feeds)
