"""InferenceSession, and what it says about a model."""

import secrets
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensmith import errors
from tensmith.compat.onnxruntime._binding import IOBinding
from tensmith.compat.onnxruntime._options import RunOptions, SessionOptions
from tensmith.compat.onnxruntime._values import MisuseError, OrtValue, element_name, unwrap
from tensmith.compat.onnxruntime.capi import onnxruntime_pybind11_state as exceptions
from tensmith.device import has_device
from tensmith.model import Model, ModelSource
from tensmith.session import ContainerInfo, Session, TensorInfo

PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

_EXCEPTIONS: dict[type[errors.Error], type[errors.Error]] = {
    errors.MissingFileError: exceptions.NoSuchFile,
    errors.ModelError: exceptions.InvalidGraph,
    errors.UnsupportedError: exceptions.NotImplemented,
    errors.InputError: exceptions.InvalidArgument,
    errors.ArgumentError: exceptions.InvalidArgument,
    errors.OutOfMemoryError: exceptions.RuntimeException,
}


_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seeds the sessions that are opened after this. Until then, each draws differently."""
    global _seed
    _seed = seed % 2**64


def _translated(error: errors.Error) -> errors.Error:
    return _EXCEPTIONS.get(type(error), exceptions.Fail)(str(error))


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` is such as "tensor(float)". An unknown `shape` is empty."""

    name: str
    type: str | None
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(info: TensorInfo) -> NodeArg:
    kind = None if info.dtype is None else f"tensor({element_name(info.dtype)})"
    if not isinstance(info, ContainerInfo):
        return NodeArg(info.name, kind, list(info.shape or ()))
    if info.key_dtype is not None:
        kind = f"map({element_name(info.key_dtype)},{kind})"
    if info.kind.startswith("sequence"):
        kind = f"seq({kind})"
    shape = info.shape if info.kind == "tensor" else None
    return NodeArg(info.name, f"optional({kind})" if info.is_optional else kind, list(shape or ()))


def _load(source: ModelSource) -> Model:
    try:
        return Model(source)
    except errors.ModelError as error:
        raise exceptions.InvalidProtobuf(str(error)) from None
    except errors.ArgumentError as error:
        raise TypeError(str(error)) from None
    except errors.Error as error:
        raise _translated(error) from None


def _choose_device(providers: Providers, all_options: Sequence[Mapping[str, Any]]) -> str:
    """As in ONNX Runtime, a provider that is not available is passed over with a warning."""
    for index, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        options = all_options[index] if index < len(all_options) else options
        if name == PROVIDER:
            break
        if name == CUDA_PROVIDER and has_device("cuda"):
            return f"cuda:{options.get('device_id', 0)}"
        warnings.warn(f"{name!r} is not available, and is passed over", stacklevel=4)
    return "cpu"


class InferenceSession:
    """A tensmith.Session, whose results are a list."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        if self._options.optimized_model_filepath or self._options.enable_profiling:
            warnings.warn("tensmith writes neither an optimised model nor a profile", stacklevel=2)
        self._open(_load(path_or_bytes), providers, provider_options)
        self._output_names = [info.name for info in self._session.outputs]

    def _open(
        self, model: Model, providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
    ) -> None:
        device = _choose_device(providers or (), options or ())
        threads = self._options.intra_op_num_threads
        try:
            self._session = Session(model, threads if threads > 0 else None, device)
        except errors.Error as error:
            raise _translated(error) from None
        self._seed()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._seed()

    def _seed(self) -> None:
        self._session.set_seed(secrets.randbits(64) if _seed is None else _seed)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        names = list(output_names or self._output_names)
        feed = {name: unwrap(value) for name, value in input_feed.items()}
        return self._run(names, feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback` with the results, `user_data` and any error's text."""
        required = (x.name for x in self._session.inputs if not getattr(x, "is_optional", False))
        if missing := [name for name in required if name not in input_feed]:
            raise errors.InputError(f"the inputs {missing} are missing")

        def work(names: list[str], feed: dict[str, Any]) -> None:
            try:
                results, message = self.run(names, feed, run_options), ""
            except Exception as error:  # Whatever it is, the caller waits for the callback.
                results, message = [], str(error) or type(error).__name__
            callback(results, user_data, message)

        threading.Thread(target=work, args=([*(output_names or ())], dict(input_feed))).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise errors.ArgumentError("this IOBinding was made by another session")
        if not iobinding._outputs:
            raise MisuseError("no output is bound")
        names = [*iobinding._outputs]
        try:
            iobinding._store(self._run(names, iobinding._inputs, run_options, iobinding._buffers))
        except errors.Error as error:
            raise MisuseError(str(error)) from None

    def _run(
        self,
        names: list[str],
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        if options is None:
            return self._run_unless_stopped(names, feed, None, out)
        with options._watch(self._session):
            return self._run_unless_stopped(names, feed, options, out)

    def _run_unless_stopped(
        self,
        names: list[str],
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Any] | None,
    ) -> list[Any]:
        while not (options and options.terminate):
            try:
                results = self._session.run(feed, list(dict.fromkeys(names)), out=out)
            except errors.CancelledError:
                continue  # Cancelling reaches all of a session's runs, whatever their options.
            except errors.Error as error:
                raise _translated(error) from None
            return [results[name] for name in names]
        raise exceptions.Fail("the run was stopped, because its terminate flag is set")

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.optional_inputs]

    def get_modelmeta(self) -> ModelMetadata:
        model = self._session.model.describe()
        return ModelMetadata(
            producer_name=model["producer_name"],
            graph_name=model["graph"]["name"],
            graph_description=model["graph"]["description"],
            domain=model["domain"],
            description=model["description"],
            version=model["version"],
            custom_metadata_map=model["metadata"],
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        kind, _, index = self._session.device.partition(":")
        return ({CUDA_PROVIDER: {"device_id": index}} if kind == "cuda" else {}) | {PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._open(self._session.model, providers, provider_options)

    def disable_fallback(self) -> None:
        """A run never falls back to another provider."""

    enable_fallback = disable_fallback
