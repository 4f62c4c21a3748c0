"""What tensmith raises. Each error is also the built-in one that Python code would expect."""


class Error(Exception):
    """The base of everything that tensmith raises."""


class FileError(Error, OSError):
    """A file cannot be read or written, or changed while in use."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no file at a model's path."""


class ModelError(Error, ValueError):
    """The model breaks ONNX's rules, or is not ONNX."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but beyond what tensmith or this machine offers."""


class InputError(Error, ValueError):
    """A tensor given to a run is missing, misshapen, of the wrong type or out of range."""


class ArgumentError(Error, ValueError):
    """An argument other than a tensor is wrong."""


class NotFiniteError(Error, FloatingPointError):
    """A training step met a loss or a gradient that is NaN or infinite, and changed nothing."""


class OperandError(Error, TypeError):
    """An operation on Tensors cannot take an argument of this type."""


class IndexingError(InputError, IndexError):
    """A subscript does not fit its Tensor."""


class GradientError(Error, RuntimeError):
    """The tape cannot give this gradient."""


class CancelledError(Error):
    """Session.cancel() stopped the run. The session is still usable."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, or would pass memory_limit. The session is still usable."""


class RankError(Error, RuntimeError):
    """Another rank of the job has failed, has ended, or is not making the same call."""


class DeviceError(Error, RuntimeError):
    """A GPU's driver or its compiler reported a failure."""
