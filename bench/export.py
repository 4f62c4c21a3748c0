"""Exports timm's vision models and BERT to ONNX, with a symbolic batch.

    python bench/export.py FOLDER NAME...

This is the only script that needs PyTorch, so it stands alone and may run in another interpreter.
"""

import argparse
import sys
from pathlib import Path

import timm
import torch
import transformers

ARCHITECTURES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k",
    "vit_b16": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "convnext_tiny": "convnext_tiny.fb_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
}
IMAGE = (3, 224, 224)


def seeded(architecture: str) -> torch.nn.Module:
    """Random weights under which every layer shows in the output, so that a wrong one does too."""
    torch.manual_seed(0)
    # By default timm zeroes the last scale of each of a ResNet's residual branches.
    options = {"zero_init_last": False} if architecture.startswith("resnet") else {}
    if architecture.startswith("convnext"):
        options = {"ls_init_value": 0.5}  # And it scales ConvNeXt's by a millionth.
    model: torch.nn.Module = timm.create_model(architecture, **options)
    # With their initial statistics, batch norms let the activations die away or blow up.
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model.train()(torch.randn(8, *IMAGE))
    return model


def create(architecture: str) -> torch.nn.Module:
    try:
        return timm.create_model(architecture, pretrained=True)
    except Exception as error:  # The hub's client has no one base class for its failures.
        reason = type(error).__name__
        print(f"{architecture}: using seeded weights; the hub gave {reason}", file=sys.stderr)
        return seeded(architecture)


def export_vision(name: str, path: Path) -> None:
    torch.onnx.export(
        create(ARCHITECTURES[name]).eval(),
        (torch.zeros(2, *IMAGE),),
        path,
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


class Bert(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.model(ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def export_bert(path: Path) -> None:
    names = ["input_ids", "attention_mask", "token_type_ids"]
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 5:] = 0
    torch.onnx.export(
        Bert().eval(),
        (mask * 1000, mask, mask * 0),
        path,
        input_names=names,
        output_names=["hidden"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in names},
        opset_version=17,
        dynamo=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the benchmark's models to ONNX.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=[*ARCHITECTURES, "bert_base"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in arguments.names:
            partial = arguments.folder / f"{name}.partial"
            if name in ARCHITECTURES:
                export_vision(name, partial)
            else:
                export_bert(partial)
            partial.replace(partial.with_suffix(".onnx"))


if __name__ == "__main__":
    main()
