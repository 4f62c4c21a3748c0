"""Layers that hold others."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from tensmith.nn.layer import Layer, Parameter
from tensmith.tensor.operation import require


class _List(Layer):
    """Its items are named by their positions."""

    _kind: type = Layer

    def __init__(self, items: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._items: list[Any] = []
        self.extend(() if items is None else items)

    def _checked(self, item: Any) -> Any:
        require(isinstance(item, self._kind), f"{item!r:.100} is not a {self._kind.__name__}")
        return item

    def _members(self) -> dict[str, Any]:
        return {**{str(i): item for i, item in enumerate(self._items)}, **vars(self)}

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return (LayerList if self._kind is Layer else ParameterList)(self._items[index])
        return self._items[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._items[index] = self._checked(item)

    def __delitem__(self, index: int | slice) -> None:
        del self._items[index]

    def insert(self, index: int, item: Any) -> None:
        self._items.insert(index, self._checked(item))

    def append(self, item: Any) -> Self:
        self._items.append(self._checked(item))
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        self._items += [self._checked(item) for item in items]
        return self


class LayerList(_List):
    """A list whose Layers are found by the Layer that holds it."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__(sublayers)

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Layer | None:
        self.append(sublayer)
        return sublayer


class ParameterList(_List):
    """The same, for Parameters."""

    _kind = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__(parameters)


class _Dict(Layer):
    """Its items have names, under which they are also its attributes."""

    def __init__(self) -> None:
        super().__init__()
        self._layers: dict[str, Layer] = {}

    def _members(self) -> dict[str, Any]:
        return {**self._layers, **vars(self)}

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Layer | None:
        setattr(self, name, sublayer)
        return sublayer

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, Layer):
            self._layers[name] = value
            vars(self).pop(name, None)  # It would hide the Layer.
            return
        if name in vars(self).get("_layers", ()):
            require(value is None, f'"{name}" must be a Layer or None')
            del self._layers[name]
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_layers", ()):
            return self._layers[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _put(self, name: str, layer: Layer) -> None:
        require(isinstance(layer, Layer), f"{layer!r:.100} is not a Layer")
        self._layers[name] = layer

    def __len__(self) -> int:
        return len(self._layers)


class Sequential(_Dict):
    """Applies Layers in turn. Each is given alone, or as a pair of a name and a Layer."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        for i, layer in enumerate(layers):
            self._put(*(layer if isinstance(layer, list | tuple) else (str(i), layer)))

    def forward(self, input: Any) -> Any:
        for layer in self._layers.values():
            input = layer(input)
        return input

    def _name(self, index: int | str) -> str:
        return index if isinstance(index, str) else list(self._layers)[index]

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self._layers.values())[index])
        return self._layers[self._name(index)]

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self._put(self._name(index), layer)

    def __delitem__(self, index: int | str) -> None:
        del self._layers[self._name(index)]

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers.values())

    def append(self, layer: Layer) -> Self:
        number = len(self)
        while str(number) in self._layers:
            number += 1
        self._put(str(number), layer)
        return self


class LayerDict(_Dict):
    """A dict whose Layers are found by the Layer that holds it."""

    def __init__(self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None):
        super().__init__()
        self.update(sublayers or {})

    def __getitem__(self, key: str) -> Layer:
        return self._layers[key]

    def __setitem__(self, key: str, layer: Layer) -> None:
        self._put(key, layer)

    def __delitem__(self, key: str) -> None:
        del self._layers[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __contains__(self, key: object) -> bool:
        return key in self._layers

    def keys(self) -> KeysView[str]:
        return self._layers.keys()

    def values(self) -> ValuesView[Layer]:
        return self._layers.values()

    def items(self) -> ItemsView[str, Layer]:
        return self._layers.items()

    def pop(self, key: str) -> Layer:
        return self._layers.pop(key)

    def clear(self) -> None:
        self._layers.clear()

    def update(self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        for key, layer in dict(sublayers).items():
            self._put(key, layer)
