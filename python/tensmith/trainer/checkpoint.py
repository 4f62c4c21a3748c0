"""Checkpoint files: safetensors, with the metadata that docs/training.md describes."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith._files import replacing
from tensmith.errors import FileError, MissingFileError, UnsupportedError
from tensmith.trainer.ranks import Ranks

FORMAT = "tensmith-checkpoint"
VERSION = 1


@dataclass
class Checkpoint:
    tensors: Mapping[str, NDArray[Any]]
    fingerprint: str
    optimizer: dict[str, Any]
    signature: dict[str, Any]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Replace the file atomically: the new one is on the disk before it takes the name."""
        from safetensors import SafetensorError
        from safetensors.numpy import save_file

        metadata = {
            "format": FORMAT,
            "format_version": str(VERSION),
            "model": self.fingerprint,
            "optimizer": json.dumps(self.optimizer, default=lambda number: number.tolist()),
            "batch": json.dumps(self.signature),
        }
        metadata["checksum"] = _checksum(self.tensors, metadata)
        try:
            with replacing(Path(path)) as draft:
                save_file(dict(self.tensors), draft, metadata)
        except (OSError, SafetensorError) as error:
            reason = getattr(error, "strerror", None) or error
            raise FileError(f'cannot write "{Path(path)}": {reason}') from None

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        from safetensors import SafetensorError, safe_open

        failure = f'cannot load the checkpoint "{os.fspath(path)}"'
        if not os.path.exists(path):
            raise MissingFileError(f"{failure}: there is no such file")
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != FORMAT:
                    raise ValueError(
                        "it holds tensors, but Trainer.save_checkpoint() did not write it"
                    )
                if int(metadata["format_version"]) != VERSION:
                    raise UnsupportedError(
                        f"{failure}: its format is version {metadata['format_version']}, and this "
                        f"tensmith reads version {VERSION}"
                    )
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if "checksum" in metadata and metadata["checksum"] != _checksum(tensors, metadata):
                raise ValueError("it is damaged, or was edited: its checksum does not match")
            optimizer, signature = (json.loads(metadata[key]) for key in ("optimizer", "batch"))
            if not (_is_optimizer(optimizer) and _is_signature(signature)):
                raise ValueError('it is damaged: its "optimizer" or its "batch" is malformed')
            return cls(tensors, metadata["model"], optimizer, signature)
        # safetensors passes on NumPy's complaints about a type that it does not know.
        except (SafetensorError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise FileError(f"{failure}: it is damaged, or is no checkpoint ({error})") from None
        except json.JSONDecodeError as error:
            raise FileError(f"{failure}: its metadata is damaged ({error})") from None
        except (OSError, ValueError) as error:
            raise FileError(f"{failure}: {error}") from None

    @classmethod
    def read_together(cls, path: str | os.PathLike[str], ranks: Ranks) -> "Checkpoint":
        """Rank 0 reads it and sends it to the others, which may not have the file."""
        with ranks.together("loads a checkpoint"):
            own = cls.read(path) if ranks.rank == 0 else cls({}, "", {}, {})
            types = {name: (x.shape, x.dtype) for name, x in own.tensors.items()}
            outline, types = ranks.from_first((replace(own, tensors={}), types))
        with ranks.together("receives a checkpoint"):
            tensors = own.tensors or {name: np.empty(*each) for name, each in types.items()}
            for tensor in tensors.values():
                ranks.broadcast(tensor)
        return replace(outline, tensors=tensors)


def _checksum(tensors: Mapping[str, NDArray[Any]], metadata: Mapping[str, str]) -> str:
    total = zlib.crc32("".join(metadata[key] for key in ("model", "optimizer", "batch")).encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _is_optimizer(value: object) -> bool:
    match value:
        case {"algorithm": str(), "param_groups": [*groups], "schedulers": [*schedulers]}:
            named = all(_is_pair(scheduler, str, dict) for scheduler in schedulers)
            return named and all(isinstance(x, dict) and "params" not in x for x in groups)
    return False


def _is_signature(value: object) -> bool:
    return isinstance(value, dict) and all(
        _is_pair(entry, str, int) and entry[0] in np.sctypeDict and 0 <= entry[1] <= 64
        for entry in value.values()
    )


def _is_pair(value: object, first: type, second: type) -> bool:
    return isinstance(value, list) and [type(item) for item in value] == [first, second]
