"""Embeds sentences with all-MiniLM-L6-v2, and shows which are alike. `make demo` runs this.

It needs huggingface_hub, tokenizers and onnx beside tensmith.
"""

import statistics
import timeit
from collections.abc import Callable
from time import perf_counter

import huggingface_hub
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from tokenizers import Tokenizer

import tensmith
import trigram_model

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat is sleeping on the sofa.",
    "The kitten naps on a couch.",
    "Interest rates rose again this month.",
    "The central bank made borrowing dearer.",
    "Bake the bread for forty minutes.",
    "Leave the loaf in the oven till brown.",
]

console = Console(highlight=False)


def download(file: str) -> str:
    """The path of one of the model's files, which the hub's client keeps in its cache."""
    cached = huggingface_hub.try_to_load_from_cache(REPOSITORY, file)
    if isinstance(cached, str):
        return cached
    # One short request finds out whether the hub is there; a download would go on retrying.
    url = huggingface_hub.hf_hub_url(REPOSITORY, file)
    huggingface_hub.get_hf_file_metadata(url, timeout=10)
    console.print(f"Downloading {REPOSITORY}/{file}")
    return huggingface_hub.hf_hub_download(REPOSITORY, file)


def find_model() -> tuple[str, str | bytes, Callable[[str], list[int]]]:
    """A name, the model, and the function that turns a sentence into its tokens."""
    try:
        vocabulary, model = download("tokenizer.json"), download("onnx/model.onnx")
    except Exception as error:  # The hub's client has no one base class for its failures.
        console.print(f"[yellow]Hugging Face cannot be reached ({type(error).__name__}).")
        console.print("Working offline with a small built-in model, which only compares spelling.")
        return "the built-in model", trigram_model.build(), trigram_model.tokenize
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    return REPOSITORY, model, lambda sentence: list(tokenizer.encode(sentence, padding=None).ids)


def make_batch(rows: list[list[int]]) -> dict[str, np.ndarray]:
    """Pads the rows to the longest."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.zeros(mask.shape, np.int64)
    tokens[mask] = np.concatenate(rows)
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


def embed(session: tensmith.Session, batch: dict[str, np.ndarray]) -> np.ndarray:
    """A unit vector for each sentence: the direction of the mean of its tokens' states."""
    states = session.run(batch)["last_hidden_state"]
    sums = (states * batch["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def show_similarities(title: str, similarities: np.ndarray) -> None:
    table = Table("", "Sentence", title=title, box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
    for number in range(1, len(SENTENCES) + 1):
        table.add_column(str(number), justify="right", min_width=5)
    for index, row in enumerate(similarities):
        nearest = np.argsort(row)[-2]  # The last is the sentence itself.
        cells = [f"{value:.2f}" for value in row]
        cells[index], cells[nearest] = "[dim]-", f"[bold green]{cells[nearest]}"
        table.add_row(str(index + 1), SENTENCES[index], *cells)
    console.print(table)


def main() -> None:
    name, model, tokenize = find_model()
    batch = make_batch([tokenize(sentence) for sentence in SENTENCES])

    start = perf_counter()
    session = tensmith.Session(model)
    embeddings = embed(session, batch)
    first_seconds = perf_counter() - start
    show_similarities(f"Cosine similarity, by {name}", embeddings @ embeddings.T)

    seconds = statistics.median(timeit.repeat(lambda: session.run(batch), number=1, repeat=30))
    plan = session.profile(batch)
    sentences, tokens = batch["input_ids"].shape
    console.print(f"Opening the model and its first run: {first_seconds * 1e3:.0f} ms")
    console.print(
        f"{sentences} sentences of {tokens} tokens: [bold]{seconds * 1e3:.2f} ms[/] a run "
        f"(median; {plan['instruction_set']}, threads: {plan['threads']})"
    )


if __name__ == "__main__":
    main()
