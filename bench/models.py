"""The benchmark's models and their inputs. Each is fetched or made once, and kept in a folder."""

import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser

from bench.settings import BenchmarkError, Settings

_TORCH_ENVIRONMENT = Path("build/torch")
_TORCH_PACKAGES = ("python=3.11", "pytorch-cpu", "timm", "transformers", "onnx")
_MLP_WIDTHS = (64, 128, 64, 10)
_MLP = f"""
<ir_version: 8, opset_import: ["": 17]>
mlp (float[batch, {_MLP_WIDTHS[0]}] x) => (float[batch, {_MLP_WIDTHS[-1]}] y) {{
    z0 = Gemm(x, w0, b0)   h0 = Relu(z0)
    z1 = Gemm(h0, w1, b1)  h1 = Relu(z1)
    y = Gemm(h1, w2, b2)
}}
"""


def _mlp() -> bytes:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(_MLP)
    for layer in range(len(_MLP_WIDTHS) - 1):
        rows, columns = _MLP_WIDTHS[layer : layer + 2]
        for name, shape in (f"w{layer}", (rows, columns)), (f"b{layer}", (columns,)):
            weights = random.standard_normal(shape, np.float32) / rows**0.5
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model.SerializeToString()


def _minilm() -> bytes:
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Path(path).read_bytes()


def torch_python(settings: Settings) -> str | Path:
    """conda-forge has a build of PyTorch without the gigabytes of CUDA that PyPI's brings."""
    if settings.torch_python:
        return settings.torch_python
    python = _TORCH_ENVIRONMENT.resolve() / "bin/python"
    if python.exists():
        return python
    if not shutil.which("micromamba"):
        raise BenchmarkError(
            "this workload needs PyTorch: install micromamba, or name an interpreter that has "
            "timm, transformers and onnx with --torch-python"
        )
    create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    execute(*create, "--prefix", _TORCH_ENVIRONMENT.resolve(), *_TORCH_PACKAGES)
    return python


def execute(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(str(error)) from error


def find(name: str, settings: Settings) -> Path:
    """The file of the MLP, of MiniLM or of one of the models in export.py."""
    path = settings.model_folder / f"{name}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if make := {"mlp": _mlp, "minilm": _minilm}.get(name):
        partial = path.with_suffix(".partial")
        partial.write_bytes(make())
        return partial.replace(path)
    execute(torch_python(settings), Path(__file__).with_name("export.py"), path.parent, name)
    return path


def features() -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(0).standard_normal((1, _MLP_WIDTHS[0]), np.float32)}


def images(batch: int = 1) -> dict[str, np.ndarray]:
    return {"images": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    """The first row is full, and each of the others has more padding than the one before."""
    lengths = np.linspace(length, length // 2, batch)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    words = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return {
        "input_ids": words * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
