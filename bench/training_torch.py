"""The models that training.py trains, in PyTorch. As a script, it exports one for tensmith.

    python bench/training_torch.py NAME BATCH.npz OUT.onnx

Weights are seeded, and there is no dropout, so that both engines take the same steps.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch


class MiniLM(torch.nn.Module):
    """all-MiniLM-L6-v2's architecture, with a classifier on its first token."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384,
            num_hidden_layers=6,
            num_attention_heads=12,
            intermediate_size=1536,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
        self.encoder = transformers.BertModel(config, add_pooling_layer=False)
        self.head = torch.nn.Linear(config.hidden_size, 2)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        states = self.encoder(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]
        return self.head(states[:, 0])


def _mlp() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))


def _resnet18() -> torch.nn.Module:
    import timm

    return timm.create_model("resnet18", zero_init_last=False)


def _create(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    model = {"mlp": _mlp, "minilm": MiniLM, "resnet18": _resnet18}[name]()
    # The exporter would merge equal tensors, such as two norms' ones, and so tie them.
    with torch.no_grad():
        for weight in model.parameters():
            weight += 1e-3 * torch.randn_like(weight)
    return model.train()


def _split(batch: dict[str, np.ndarray]) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    inputs = {name: torch.from_numpy(array) for name, array in batch.items()}
    return inputs, inputs.pop("labels")


def open_trainer(
    name: str, learning_rate: float, threads: int
) -> Callable[[dict[str, np.ndarray]], Callable[[], float]]:
    torch.set_num_threads(threads)
    model = _create(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate, fused=True)

    def step(inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(*inputs.values()), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return lambda batch: partial(step, *_split(batch))


def export(name: str, batch: Path, path: Path) -> None:
    inputs, _ = _split(dict(np.load(batch)))
    partial_file = path.with_suffix(".partial")
    torch.onnx.export(
        _create(name),
        tuple(inputs.values()),
        partial_file,
        input_names=list(inputs),
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )
    partial_file.replace(path)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
