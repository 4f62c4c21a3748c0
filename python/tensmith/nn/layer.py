"""Layer, which holds weights and other Layers, and Parameter, which is such a weight."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeAlias

from numpy.typing import DTypeLike

from tensmith import _core
from tensmith._convert import is_float
from tensmith.errors import ArgumentError
from tensmith.nn import initializer
from tensmith.tensor import Operand, Tensor
from tensmith.tensor.autograd import Handle
from tensmith.tensor.operation import require
from tensmith.tensor.types import as_dtype, or_default

Initializer: TypeAlias = Callable[[list[int], DTypeLike], Tensor]


class Parameter(Tensor):
    """A Tensor that a Layer lists among its parameters, and that wants a gradient."""

    _role = "parameter"
    persistable = True

    def __init__(self, data: Operand, dtype: DTypeLike | None = None, trainable: bool = True):
        super().__init__(data, dtype, stop_gradient=not trainable)

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable


def computed(function: Callable[[], Tensor]) -> Tensor:
    """The result of `function`, with elements even if a recording is active."""
    context = contextvars.copy_context()
    context.run(_core.active_recording.set, None)
    return context.run(function)


class Layer:
    """Subclass it, keep Parameters and other Layers as attributes, and define forward().

    Those in a plain list or dict are not found: use LayerList, LayerDict or ParameterList.
    """

    training = True
    # Each is replaced, and never changed, so the class can hold the default.
    _buffer_names: Mapping[str, bool] = {}  # To whether it is in state_dict().
    _pre_hooks: dict[Handle, Callable[..., Any]] | None = None
    _post_hooks: dict[Handle, Callable[..., Any]] | None = None

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        self.training = True
        self._name_scope = name_scope or type(self).__name__.lower()
        self._dtype = or_default(dtype)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if self._pre_hooks or self._post_hooks:
            return self._call_with_hooks(inputs, options)
        return self.forward(*inputs, **options)

    def _call_with_hooks(self, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        for hook in list((self._pre_hooks or {}).values()):
            changed = hook(self, inputs)
            if changed is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        outputs = self.forward(*inputs, **options)
        for hook in list((self._post_hooks or {}).values()):
            changed = hook(self, inputs, outputs)
            if changed is not None:
                outputs = changed
        return outputs

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Handle:
        """Call hook(layer, inputs) before forward(). It may give other inputs."""
        self._pre_hooks = self._pre_hooks or {}
        return Handle(self._pre_hooks, hook)

    def register_forward_post_hook(self, hook: Callable[..., Any]) -> Handle:
        """Call hook(layer, inputs, outputs) after forward(). It may give other outputs."""
        self._post_hooks = self._post_hooks or {}
        return Handle(self._post_hooks, hook)

    # ---- Adding members ----

    def create_parameter(
        self,
        shape: list[int],
        attr: Any = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """A new Parameter, by default of zeros if `is_bias` and otherwise Xavier's uniform draws.

        `attr` is an initializer, a name, a ParamAttr, or False to give None.
        """
        if attr is False:
            return None
        if not isinstance(attr, initializer.ParamAttr):
            name = attr if isinstance(attr, str) else None
            attr = initializer.ParamAttr(name, attr if callable(attr) else None)
        fallback = initializer.Constant() if is_bias else initializer.XavierUniform()
        fill = attr.initializer or default_initializer or fallback
        chosen = or_default(vars(self).get("_dtype") if dtype is None else dtype)
        parameter = computed(lambda: Parameter(fill(list(shape), chosen), chosen, attr.trainable))
        parameter._role = f"{self.full_name()}.{'bias' if is_bias else 'weight'}"
        parameter._given_name = attr.name
        return parameter

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        require(isinstance(parameter, Parameter | None), f'"{name}" must be a Parameter or None')
        setattr(self, name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Layer | None:
        require(isinstance(sublayer, Layer | None), f'"{name}" must be a Layer or None')
        setattr(self, name, sublayer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep state that is not trained. It is in state_dict() if `persistable`."""
        require(isinstance(tensor, Tensor | None), f'"{name}" must be a Tensor or None')
        setattr(self, name, tensor)
        self._buffer_names = {**self._buffer_names, name: persistable}
        if tensor is not None:
            tensor._role, tensor.persistable = f"{self.full_name()}.{name.lstrip('_')}", persistable

    def full_name(self) -> str:
        return str(vars(self).get("_name_scope") or type(self).__name__.lower())

    # ---- Listing members: each once, in the order of their assignment ----

    def _members(self) -> dict[str, Any]:
        return vars(self)

    @property
    def _sub_layers(self) -> dict[str, Layer]:
        return {name: x for name, x in self._members().items() if isinstance(x, Layer)}

    @property
    def _parameters(self) -> dict[str, Parameter]:
        members = self._members().items()
        return {
            k: x for k, x in members if isinstance(x, Parameter) and k not in self._buffer_names
        }

    @property
    def _buffers(self) -> dict[str, Tensor]:
        members = self._members().items()
        return {name: x for name, x in members if name in self._buffer_names and x is not None}

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return _distinct(iter(self._sub_layers.items()))

    def children(self) -> Iterator[Layer]:
        return (child for _, child in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False
    ) -> Iterator[tuple[str, Layer]]:
        """The Layers at any depth, with dotted names."""
        seen, waiting = set(), [(prefix, self)]
        while waiting:
            name, layer = waiting.pop()
            if id(layer) in seen:
                continue
            seen.add(id(layer))
            if include_self or layer is not self:
                yield name, layer
            waiting += [(_join(name, k), x) for k, x in reversed(layer._sub_layers.items())]

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _named(
        self, own: Callable[[Layer], Mapping[str, Any]], prefix: str, include_sublayers: bool
    ) -> Iterator[tuple[str, Any]]:
        layers = self.named_sublayers(prefix, True) if include_sublayers else [(prefix, self)]
        return ((_join(path, name), x) for path, layer in layers for name, x in own(layer).items())

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return _distinct(self._named(lambda layer: layer._parameters, prefix, include_sublayers))

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return _distinct(self._named(lambda layer: layer._buffers, prefix, include_sublayers))

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    # ---- State ----

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers themselves, by their dotted names."""

        def own(layer: Layer) -> dict[str, Tensor]:
            kept = {name: x for name, x in layer._buffers.items() if layer._buffer_names[name]}
            return {**layer._parameters, **kept}

        return dict(self._named(own, "", True))

    def load_state_dict(
        self, state: Mapping[str, Operand], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in, and give the names that are missing and those that are unexpected.

        If `strict`, either is an error. A wrong shape always is, and then nothing has changed.
        """
        own = self.state_dict()
        missing, unexpected = [x for x in own if x not in state], [x for x in state if x not in own]
        if strict and (missing or unexpected):
            raise ArgumentError(f"the state lacks {missing}, and has {unexpected} besides")
        values = {name: Tensor(state[name], own[name].dtype) for name in own if name in state}
        for name, value in values.items():
            shape = own[name].shape
            require(
                value.shape == shape, f'"{name}" has shape {value.shape}, but must have {shape}'
            )
        for name, value in values.items():
            own[name].set_value(value)
        return missing, unexpected

    def set_state_dict(self, state_dict: Mapping[str, Operand]) -> tuple[list[str], list[str]]:
        """load_state_dict(), not strictly. It warns of the names that are missing."""
        missing, unexpected = self.load_state_dict(state_dict, strict=False)
        if missing:
            warnings.warn(f"the state lacks {missing}, which keep their values", stacklevel=2)
        return missing, unexpected

    def train(self, mode: bool = True) -> Self:
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Turn dropout off, and have batch norm use its running statistics. Gradients flow."""
        return self.train(False)

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Call `fn` on each Layer, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the float parameters and buffers in place, and drop their gradients."""
        require(is_float(as_dtype(dtype)), f"the type must be a float, not {as_dtype(dtype)}")
        for tensor in (*self.parameters(), *self.buffers()):
            if is_float(tensor.dtype) and tensor.dtype != as_dtype(dtype):
                tensor._value, tensor._grad = tensor.detach().astype(dtype)._elements(), None
        for layer in self.sublayers(include_self=True):
            layer._dtype = as_dtype(dtype)
        return self

    def to(self, device: object = None, dtype: DTypeLike | None = None) -> Self:
        require(
            device is None or "cpu" in str(device), f"the device is {device}; it must be the CPU"
        )
        return self if dtype is None else self.astype(dtype)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def extra_repr(self) -> str:
        """What repr() has in its brackets: by default, the shapes of its own parameters."""
        return ", ".join(f"{name}={x.shape}" for name, x in self._parameters.items())

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {child!r}" for name, child in self._sub_layers.items())
        inside = children.replace("\n", "\n  ") + "\n" * bool(children)
        return f"{type(self).__name__}({self.extra_repr()}{inside})"


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in pairs:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
