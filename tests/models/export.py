"""Exports a model that the hub has only as PyTorch's weights.

    python tests/models/export.py FOLDER NAME

It needs PyTorch and Optimum, so it stands alone and runs in an interpreter of its own.
"""

import argparse
from pathlib import Path

import torch
import transformers
from optimum.exporters.onnx import main_export

# Optimum writes the files that people download, a merged decoder among them.
THROUGH_OPTIMUM = {
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "t5-small": ("google-t5/t5-small", "text2text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
EXPORTERS = ["torchscript", "dynamo"]


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            "cross-encoder/ms-marco-MiniLM-L6-v2"
        )

    def forward(self, input_ids, attention_mask):
        results = self.model(input_ids, attention_mask, output_hidden_states=True)
        return results.logits, results.hidden_states[-1]


def export_classifier(folder, dynamo):
    names = ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "sequence"} for name in names}
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 5:] = 0
    torch.onnx.export(
        Classifier().eval(),
        (mask * 1000, mask),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits", "hidden"],
        dynamo=dynamo,
        **{"dynamic_shapes" if dynamo else "dynamic_axes": axes},
    )


def main():
    parser = argparse.ArgumentParser(description="Export a model to ONNX.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=[*THROUGH_OPTIMUM, *EXPORTERS])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.name in EXPORTERS:
        export_classifier(arguments.folder, arguments.name == "dynamo")
    else:
        repository, task = THROUGH_OPTIMUM[arguments.name]
        main_export(repository, arguments.folder, task, do_validation=False)


if __name__ == "__main__":
    main()
