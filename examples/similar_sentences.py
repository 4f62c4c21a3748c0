"""NumPy, all-MiniLM-L6-v2 and more NumPy as one program: compiled, differentiated and saved.

It needs what embed_sentences.py needs. Give it a path to save the program there as ONNX.
"""

import sys

import numpy as np

import embed_sentences
import tensmith

name, model, tokenize = embed_sentences.find_model()
session = tensmith.Session(model)


@tensmith.jit
def similarities(tokens: np.ndarray, emphasis: np.ndarray) -> np.ndarray:
    """The cosines between sentences, each of which is the weighted mean of its tokens' states."""
    mask = tokens != 0
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    states = session.run(inputs)["last_hidden_state"]
    weights = (emphasis * mask)[..., None]
    means = (states * weights).sum(axis=1) / weights.sum(axis=1)
    units = means / np.linalg.norm(means, axis=1, keepdims=True)
    return units @ units.T


def first_pair(emphasis: np.ndarray, tokens: np.ndarray) -> np.floating:
    return similarities(tokens, emphasis)[0, 1]


def main() -> None:
    rows = [tokenize(sentence) for sentence in embed_sentences.SENTENCES]
    tokens = embed_sentences.make_batch(rows)["input_ids"]
    emphasis = np.ones(tokens.shape, np.float32)
    cosines = similarities(tokens, emphasis)
    embed_sentences.show_similarities(f"Cosine similarity, by {name}", cosines)

    report = tensmith.explain(similarities, tokens, emphasis)
    print(f"Graphs: {len(report.graphs)}. Breaks: {len(report.breaks)}.")

    slopes = tensmith.grad(first_pair)(emphasis, tokens)
    print("How much each token of sentence 1 draws it towards sentence 2:")
    print(np.round(slopes[0, : len(rows[0])], 3))

    for path in sys.argv[1:]:
        shapes = dict.fromkeys(["tokens", "emphasis"], ("sentences", "length"))
        tensmith.to_model(similarities, tokens, emphasis, shapes=shapes).save(path)
        print(f"Saved {path}")


if __name__ == "__main__":
    main()
