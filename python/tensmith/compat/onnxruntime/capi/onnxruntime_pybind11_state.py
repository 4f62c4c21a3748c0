"""ONNX Runtime's exceptions. Each is also the one that tensmith would have raised."""

from tensmith import errors


class Fail(errors.Error):
    """A run was terminated, or failed for a reason that has no class of its own."""


class InvalidArgument(errors.InputError):
    """An input, the name of an output or an option is wrong."""


class NoSuchFile(errors.MissingFileError):
    """There is no file at the model's path."""


class InvalidProtobuf(errors.ModelError):
    """The file is not ONNX."""


class InvalidGraph(errors.ModelError):
    """The model breaks ONNX's rules."""


class NotImplemented(errors.UnsupportedError):
    """The model needs something that tensmith does not offer."""


class RuntimeException(errors.OutOfMemoryError):
    """An allocation failed."""


class EPFail(errors.Error):
    """Never raised. Libraries catch it in order to fall back from a GPU to the CPU."""
