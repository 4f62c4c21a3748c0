"""Embeds many sentences on a Dask cluster, whose workers are sent one pickled session.

    python examples/embed_with_dask.py [SCHEDULER]

With no scheduler's address, it starts two workers on this machine. It needs dask[distributed],
and what embed_sentences.py does.
"""

import itertools
import sys

import numpy as np
from dask.distributed import Client, LocalCluster

import tensmith
from embed_sentences import SENTENCES, find_model, make_batch

BATCH_SIZE = 8


def embed(session: tensmith.Session, batch: dict[str, np.ndarray]) -> np.ndarray:
    """Runs on a worker. Dask sends this script's functions, but not the modules beside it."""
    states = session.run(batch)["last_hidden_state"]
    sums = (states * batch["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def local_cluster() -> LocalCluster:
    no_pages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=no_pages,
    )


def main() -> None:
    name, model, tokenize = find_model()
    texts = [" ".join(pair) for pair in itertools.permutations(SENTENCES, 2)]
    rows = [tokenize(text) for text in texts]
    batches = [make_batch(rows[i : i + BATCH_SIZE]) for i in range(0, len(rows), BATCH_SIZE)]
    session = tensmith.Session(model, threads=1)  # Dask gives each task one core.

    with Client(sys.argv[1] if len(sys.argv) > 1 else local_cluster()) as client:
        # Each worker opens its copy once, and keeps its plans from task to task.
        shared = client.scatter(session, broadcast=True, hash=False)
        parts = client.gather([client.submit(embed, shared, batch) for batch in batches])

    embeddings = np.concatenate(parts)
    difference = np.abs(parts[0] - embed(session, batches[0])).max()
    print(f"{name} made {len(embeddings)} embeddings of {embeddings.shape[1]} numbers.")
    print(f"The first batch differs from this process's by {difference:.1g}.")


if __name__ == "__main__":
    main()
