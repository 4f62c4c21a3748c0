"""What the inference suite runs: a model, and one job for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench import models
from bench.engines import Call, Inputs


@dataclass(frozen=True)
class Workload:
    model: str
    inputs: Callable[[], Inputs]
    # Does the job by calling the model, if once is not all. Its shapes may then vary.
    drive: Callable[[Call, Inputs], Iterable[np.ndarray]] | None = None
    # For a file with small weights: the model that it was made from.
    original: str | None = None


def _spectrogram() -> Inputs:
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000))
    return {"input_features": features.astype(np.float32)}


def _phonemes() -> Inputs:
    """About three seconds of speech. With no noise, every engine gives the same waveform."""
    ids = np.random.default_rng(0).integers(14, 60, (1, 101))
    ids[:, 1::2] = 0  # The voice expects a blank after each phoneme.
    return {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([0, 1, 0])}


def _speak(call: Call, inputs: Inputs) -> Iterable[np.ndarray]:
    return call(inputs)  # The waveform's length is not known beforehand.


def _audio() -> Inputs:
    """One second, in the overlapping chunks that silero-vad takes."""
    time = np.arange(32 * 576).reshape(32, 1, 576) / 16000
    voice = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 20)) * np.sin(9 * time)
    return {"input": np.float32(0.2 * voice)}


def _listen(call: Call, inputs: Inputs) -> Iterable[np.ndarray]:
    state, rate, chances = np.zeros((2, 1, 128), np.float32), np.array(16000), []
    for chunk in inputs["input"]:
        chance, state = call({"input": chunk, "state": state, "sr": rate})
        chances.append(chance)
    return np.concatenate(chances), state


_PROMPT, _GENERATED = 8, 128
_CACHE = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]


def _text() -> Inputs:
    return {"input_ids": np.random.default_rng(0).integers(0, 50000, (1, _PROMPT + _GENERATED - 1))}


def _generate(call: Call, inputs: Inputs) -> Iterable[np.ndarray]:
    """Each step is fed a given token, not its best one, so that engines cannot drift apart."""
    ids = inputs["input_ids"]
    cache = [np.zeros((1, 12, 0, 64), np.float32)] * len(_CACHE)
    positions, mask, cached = np.arange(ids.size)[None], np.ones_like(ids), 0
    for end in range(_PROMPT, ids.size + 1):
        step = {
            "input_ids": ids[:, cached:end],
            "attention_mask": mask[:, :end],
            "position_ids": positions[:, cached:end],
        }
        logits, *cache = call(step | dict(zip(_CACHE, cache, strict=True)))
        cached = end
    return [logits]


def _minilm(batch: int, length: int, form: str = "") -> Workload:
    model = f"minilm-{form}" if form else "minilm"
    return Workload(model, partial(models.tokens, batch, length), None, "minilm" if form else None)


WORKLOADS = {
    "mlp": Workload("mlp", models.features),
    "minilm-1x16": _minilm(1, 16),
    "minilm-1x128": _minilm(1, 128),
    "minilm-8x256": _minilm(8, 256),
    **{
        name: Workload(name, models.images)
        for name in ("resnet18", "resnet50", "mobilenetv3_large", "vit_b16")
    },
    "convnext_tiny": Workload("convnext_tiny", models.images),
    "efficientnet_b0-batch3": Workload("efficientnet_b0", partial(models.images, 3)),
    "resnet18-batch5": Workload("resnet18", partial(models.images, 5)),
    "minilm-3x37": _minilm(3, 37),
    "bert_base-1x9": Workload("bert_base", partial(models.tokens, 1, 9)),
    "bert_base-3x77": Workload("bert_base", partial(models.tokens, 3, 77)),
    "whisper-encoder": Workload("whisper-encoder", _spectrogram),
    "piper": Workload("piper", _phonemes, _speak),
    "silero-vad": Workload("silero-vad", _audio, _listen),
    "distilgpt2": Workload("distilgpt2", _text, _generate),
    **{
        f"minilm-{form}-1x{length}": _minilm(1, length, form)
        for form in ("fp16", "int8", "q4")
        for length in (16, 128)
    },
    **{
        f"distilgpt2-{form}": Workload(f"distilgpt2-{form}", _text, _generate, "distilgpt2")
        for form in ("fp16", "q4")
    },
}
