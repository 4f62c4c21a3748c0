"""Exports timm's vision models to ONNX, with a symbolic batch.

    python bench/export.py FOLDER NAME...

This is the only script that needs PyTorch, so it stands alone and may run in another interpreter.
"""

import argparse
import sys
from pathlib import Path

import timm
import torch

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


def export(name: str, path: Path) -> None:
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        create(ARCHITECTURES[name]).eval(),
        (torch.zeros(2, *IMAGE),),
        partial,
        input_names=["images"],
        output_names=["logits"],
        dynamic_axes={"images": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Export timm's vision models to ONNX.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=ARCHITECTURES)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for name in arguments.names:
            export(name, arguments.folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
