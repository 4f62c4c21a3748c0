"""PyTorch's side of gpu.py: eager, in true float32, with cuDNN free to time its algorithms."""

from functools import partial

import numpy as np
import torch

from bench import timing, worker


def _load(name: str) -> torch.nn.Module:
    if name == "minilm":
        import transformers

        source = "sentence-transformers/all-MiniLM-L6-v2"
        return transformers.AutoModel.from_pretrained(source, add_pooling_layer=False)
    from bench import export

    return export.create(export.ARCHITECTURES[name])


def _start(job: worker.Job) -> worker.Requests:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    model = _load(job["model"]).eval().to(job["device"])
    arrays = dict(np.load(job["inputs"]))

    @torch.inference_mode()
    def run() -> np.ndarray:
        inputs = {name: torch.from_numpy(array).to(job["device"]) for name, array in arrays.items()}
        output = model(inputs["images"]) if "images" in inputs else model(**inputs)[0]
        return output.cpu().numpy()

    return {
        "output": lambda: np.save(job["output"], run()),
        "time": partial(timing.take_turn, run),
    }


if __name__ == "__main__":
    worker.serve(_start)
