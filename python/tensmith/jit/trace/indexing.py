"""Subscripts: basic ones give views, arrays of integers copies, and masks selections."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np

from tensmith.jit.trace import graph, hosts, lenses, numbers, ufuncs
from tensmith.jit.trace.conversion import (
    holds_values,
    is_number,
    is_python_number,
    miniature,
    new_array,
    python_type,
    result,
    result_like,
    to_array,
    to_axis,
    to_fitting_node,
    to_node,
)
from tensmith.jit.trace.graph import BOOL, INT64, Node
from tensmith.jit.trace.program import leaves, map_nest
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.state import Check, Decline, current
from tensmith.jit.trace.values import (
    Array,
    Host,
    Kind,
    Lens,
    Recipe,
    Selection,
    Value,
    read_through,
    write_through,
)

_ALL: Final = slice(None)


class _Run(NamedTuple):
    """A slice that starts where the run decides, but whose length is known."""

    start: Node
    length: int
    step: int


# ---- Reading a subscript ----


def _to_item(item: object) -> Any:
    """None, Ellipsis, a slice, an int, a Node for an int that varies, or an Array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if is_number(item):
        index = numbers.to_index(item)
        if isinstance(index, Host) and index.register is None:
            return index.value
        return to_node(index, INT64) if isinstance(index, Value) else index
    if isinstance(item, list | tuple) and not item:
        return Array(graph.integers([]))
    array = to_array(item)
    if (
        array.dtype == np.uint64
        or array.dtype.kind == "f"
        or (array.dtype == BOOL and not array.ndim)
    ):
        raise Decline(f"an array of {array.dtype} with {array.ndim} axes is not used as an index")
    return array


def _width(item: object) -> int:
    """How many axes the item indexes."""
    if isinstance(item, Array) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not Ellipsis)


def _parse(key: object) -> list[Any]:
    return list(map(_to_item, key if type(key) is tuple else (key,)))


def _without_ellipsis(items: Sequence[Any], ndim: int) -> list[Any]:
    spare = ndim - sum(map(_width, items))
    places = [i for i, item in enumerate(items) if item is Ellipsis]
    if spare < 0 or len(places) > 1:
        raise Decline("the subscript has too many items")
    place = places[0] if places else len(items)
    return [*items[:place], *[_ALL] * spare, *items[place + 1 :]]


def _resolve_slice(item: slice, extent: int) -> slice | _Run:
    step = 1 if item.step is None else hosts.pin(numbers.to_index(item.step))
    start, stop = (None if x is None else numbers.to_index(x) for x in (item.start, item.stop))
    if isinstance(start, Array) or isinstance(stop, Array):
        return _run_in_plan(start, stop, step, extent)
    if all(isinstance(x, Host) and x.register is not None for x in (start, stop)):
        length = hosts.decide(partial(_length, extent, step), start, stop)
        if length:
            first = hosts.compute(partial(_first, extent, step), start)
            return _Run(to_node(first, INT64), length, step)
        return slice(0, 0, 1)
    start, stop = (
        None if x is None else max(-(2**62), min(hosts.pin(x), 2**62)) for x in (start, stop)
    )
    return slice(start, stop, step)


def _length(extent: int, step: int, start: int, stop: int) -> int:
    return len(range(extent)[start:stop:step])


def _first(extent: int, step: int, start: int) -> int:
    return slice(start, None, step).indices(extent)[0]


def _run_in_plan(start: object, stop: object, step: int, extent: int) -> _Run:
    """For x[i : i + n]. A slice that would be cut short fails the run."""
    if start is not None and stop is not None and step > 0:
        first, last = (numbers.lift(x).read() for x in (start, stop))
        (u, a, b), (v, c, d) = numbers.as_linear(first), numbers.as_linear(last)
        if u is v and a == c and 0 < d - b <= extent:
            graph.require((first >= 0) & (last <= graph.scalar_extent(extent)))
            return _Run(first, len(range(b, d, step)), step)
    raise Decline("the slice's length is not known")


# ---- Lenses for integers that vary, and for arrays of them ----


def _pick(whole: Node, axes: Sequence[int], indices: Sequence[Node], place: int) -> list[Lens]:
    """Lenses that replace `axes` by those of the broadcast indices, which go to `place`."""
    others = [axis for axis in range(whole.ndim) if axis not in axes]
    order = (*others[:place], *axes, *others[place:])
    extents = [whole.shape[axis] for axis in axes]
    if not all(extents):
        raise Decline("an empty axis is indexed")
    offsets = indices[0]
    if len(axes) > 1:
        offsets, is_inside = graph.constant(0, INT64), graph.constant(True)
        for axis, index in zip(axes, indices, strict=True):
            extent = graph.extent_of(whole, axis)
            is_inside &= (index >= -extent) & (index < extent)
            offsets = offsets * extent + graph.where(index < 0, index + extent, index)
        offsets = graph.where(is_inside, offsets, graph.extent_of(whole, *axes))
    kept = [whole.shape[axis] for axis in others]
    merged = (*kept[:place], math.prod(extents), *kept[place:])
    chain: list[Lens] = [
        lenses.Transpose(order),
        lenses.Reshape(merged),
        lenses.Take(place, offsets),
    ]
    if offsets.operator == "constant":
        if ((offsets.payload < -merged[place]) | (offsets.payload >= merged[place])).any():
            raise Decline("an index is out of range")
        return chain
    if not all(offsets.shape) and any(all(index.shape) for index in indices):
        raise Decline("an empty index array meets one that is not")
    limit = graph.extent_of(whole, *axes)
    witness = graph.witness((offsets >= -limit) & (offsets < limit))
    current().checks.append(Check(witness, (offsets, merged[place])))
    return chain


# ---- Basic subscripts ----


def _subscript_with(template: object, array: Any, *values: object) -> Any:
    given = iter(values)
    return array[map_nest(lambda leaf: next(given) if leaf is Value else leaf, template)]


def recipe_for(key: object) -> Recipe:
    values = tuple(leaf for leaf in leaves(key) if isinstance(leaf, Value))
    if not values:
        return Recipe(operator.getitem, (key,))
    template = map_nest(lambda leaf: Value if isinstance(leaf, Value) else leaf, key)
    return Recipe(partial(_subscript_with, template), values)


def _basic_view(array: Array, items: list[Any], recipe: Recipe | None = None) -> Array:
    """`items` has no Ellipsis. Integers that vary are applied first, so that a write to one row of
    a large array touches only that row. A view with no recipe is not for the user."""
    indexed = [item for item in items if item is not None]
    for item, extent in zip(indexed, array.shape, strict=True):
        if isinstance(item, int) and not -extent <= item < extent:
            raise Decline(f"index {item} is out of range for an axis of {extent}")
    chain: list[Lens] = []
    picked = []
    if any(isinstance(item, Node) for item in indexed):
        picked = [axis for axis, item in enumerate(indexed) if not isinstance(item, slice)]
        nodes = [_to_index_node(indexed[axis]) for axis in picked]
        chain += _pick(array.read(), picked, nodes, picked[0])
    cuts, squeezed, geometry = [], [], []
    remaining = (axis for axis in range(array.ndim) if axis not in picked)
    for position, axis in enumerate(remaining):
        item, extent, stride = indexed[axis], array.shape[axis], array.strides[axis]
        if isinstance(item, int):
            cuts.append((position, item, item + 1 or None, 1))
            squeezed.append(position)
            continue
        item = _resolve_slice(item, extent)
        if isinstance(item, _Run):
            chain.append(lenses.Take(position, item.start + graph.iota(item.length) * item.step))
        elif item != slice(None, None, 1):
            cuts.append((position, item.start, item.stop, item.step))
        length = item.length if isinstance(item, _Run) else len(range(extent)[item])
        geometry.append((length, stride * item.step))
    if cuts:
        chain += [lenses.Window(tuple(cuts)), lenses.Squeeze(tuple(squeezed))]
    kept = [item for item in items if item is None or isinstance(item, slice)]
    added = tuple(axis for axis, item in enumerate(kept) if item is None)
    for axis in added:
        geometry.insert(axis, (1, 0))
    if added:
        chain.append(lenses.Unsqueeze(added))
    return array.view(chain, tuple(n for n, _ in geometry), [s for _, s in geometry], recipe)


def _to_index_node(item: Any) -> Node:
    if isinstance(item, Array):
        return graph.cast(item.read(), INT64)
    return item if isinstance(item, Node) else graph.constant(item, INT64)


def _is_element(items: Sequence[object], ndim: int) -> bool:
    return len(items) == ndim and all(isinstance(item, int | Node) for item in items)


# ---- Advanced subscripts ----


def _is_index(item: object) -> bool:
    return isinstance(item, int | Node | Array)


def _advanced(array: Array, items: list[Any]) -> tuple[Array, list[Lens]]:
    """The view that the slices give, and the lenses that pick from it."""
    if any(isinstance(item, Array) and item.dtype == BOOL for item in items):
        raise Decline("a mask is used only without index arrays, and to select from the first axes")
    places = [i for i, item in enumerate(items) if _is_index(item)]
    are_adjacent = places[-1] - places[0] == len(places) - 1
    full = _without_ellipsis(items, array.ndim)
    slices = [_ALL if _is_index(item) else item for item in full]
    base = _basic_view(array, slices)
    axes = [axis for axis, item in enumerate(full) if _is_index(item)]
    nodes = [_to_index_node(full[axis]) for axis in axes]
    return base, _pick(base.read(), axes, nodes, axes[0] if are_adjacent else 0)


def _rehearse_advanced(base: Array, items: Sequence[Any]) -> Any:
    def small(item: Any) -> Any:
        if isinstance(item, Array):
            return np.zeros_like(miniature(item))
        return 0 if _is_index(item) else item if item is Ellipsis else _ALL

    return miniature(base)[tuple(map(small, items))]


# ---- Masks ----


def _sole_mask(array: Array, items: list[Any]) -> tuple[Array, Node, int] | None:
    """If the only index is a mask: the view that the slices give, the mask, and its first axis."""
    indices = [item for item in items if _is_index(item)]
    if isinstance(items[0], Array):  # After a mask that comes first, integers act as in a view.
        indices = [item for item in indices if isinstance(item, Array)]
    if len(indices) != 1 or not isinstance(mask := indices[0], Array) or mask.dtype != BOOL:
        return None
    full = _without_ellipsis(items, array.ndim)
    axis = next(i for i, item in enumerate(full) if item is mask)
    base = _basic_view(array, [*full[:axis], *[_ALL] * mask.ndim, *full[axis + 1 :]])
    if base.shape[axis : axis + mask.ndim] != mask.shape:
        raise Decline("the mask's shape is not that of the axes that it indexes")
    return base, mask.read(), axis


def _select(base: Array, mask: Node) -> Selection:
    if base.ndim - mask.ndim > 1 and list(base.strides) != sorted(base.strides, reverse=True):
        raise Decline("the result's layout is not known")
    selection = Selection(new_array(base.read()), mask)
    if current().open_gradients:  # What is not selected must not give a gradient NaN.
        selection.full.node = graph.where(selection.aligned_mask(), base.read(), 0)
    return selection


def _assign_masked(base: Array, mask: Node, axis: int, value: object) -> None:
    trailing = base.ndim - axis - mask.ndim
    if isinstance(value, Selection):
        if value.mask is not mask or axis or value.ndim != trailing + 1:
            raise Decline("the values were selected by another mask")
        value = value.full
    elif not is_number(value) and to_array(value).ndim > trailing:
        raise Decline("the count of values must be the mask's, which is not known")
    aligned = graph.unsqueeze(mask, range(mask.ndim, mask.ndim + trailing))
    base.write(graph.where(aligned, assigned_node(value, base), base.read()))


# ---- The operators ----


def _subject(value: object) -> Array:
    if not isinstance(value, Array) or value.kind is not Kind.ARRAY:
        raise Decline("only an array of known length is indexed")
    return value


@rule(operator.getitem)
def subscript(value: object, key: object, /) -> Any:
    array, items = _subject(value), _parse(key)
    if not any(isinstance(item, Array) for item in items):
        view = _basic_view(array, _without_ellipsis(items, array.ndim), recipe_for(key))
        return result(view.read(), array.dtype) if _is_element(items, array.ndim) else view
    if (masked := _sole_mask(array, items)) and masked[2] == 0:
        return _select(*masked[:2])
    base, chain = _advanced(array, items)
    return result_like(read_through(base.read(), chain), _rehearse_advanced(base, items))


def assigned_node(value: object, target: Array) -> Node:
    """Assigning converts any type. A scalar that an integer type cannot hold is an error."""
    if isinstance(value, np.generic | list | tuple) and not holds_values(value):
        holder = np.empty(np.shape(value), target.dtype)
        with np.errstate(all="ignore"):
            holder[... if holder.ndim else ()] = value
        return graph.constant(holder)
    if python_type(value) is not np.ndarray and not is_python_number(value):
        return to_fitting_node(value, target.dtype)
    return to_node(value, target.dtype)


def _fit_rank(node: Node, ndim: int) -> Node:
    """A value may have more axes than its place, if the first ones have one element."""
    extra = range(max(node.ndim - ndim, 0))
    return graph.squeeze(node, extra) if all(node.shape[axis] == 1 for axis in extra) else node


def assign_whole(view: Array, value: object) -> None:
    if (
        isinstance(value, Array)
        and value.root is view.root
        and view.ndim == 1
        and value.size == view.size > 1
        and 0 < value.strides[-1] / view.strides[0] != 1
    ):  # Within one vector, NumPy sees overlap only between parts that have the same stride.
        raise Decline("NumPy's result may depend on the order in which it copies")
    view.write(_fit_rank(assigned_node(value, view), view.ndim))


def _put(base: Array, chain: list[Lens], node: Node) -> None:
    node = _fit_rank(node, read_through(base.read(), chain).ndim)
    base.write(write_through(base.read(), chain, node))


@rule(operator.setitem)
def assign(target: object, key: object, value: object, /) -> None:
    array, items = _subject(target), _parse(key)
    if not any(isinstance(item, Array) for item in items):
        if _is_element(items, array.ndim) and to_array(value).ndim:
            raise Decline("an element is assigned an array")
        assign_whole(_basic_view(array, _without_ellipsis(items, array.ndim)), value)
    elif masked := _sole_mask(array, items):
        _assign_masked(*masked, value)
    else:
        base, chain = _advanced(array, items)
        _put(base, chain, assigned_node(value, array))


def combine_at(ufunc: np.ufunc, target: object, key: object, value: object, /) -> None:
    """ufunc.at(), in which an index may come several times."""
    names = {"add": "add", "subtract": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
    array, items = _subject(target), _parse(key)
    loop = ufunc.resolve_dtypes((array.dtype, to_array(value).dtype, None))
    if ufunc.__name__ not in names or loop[-1] != array.dtype or array.dtype.char in "?e":
        raise Decline("at() is computed only for sums, products and extremes in the array's type")
    base, chain = _advanced(array, items)
    last: Any = chain.pop()
    chain.append(lenses.Take(last.axis, last.indices, names[ufunc.__name__]))
    node = to_node(value, array.dtype)
    # As a new node, the values cannot be mistaken for an assignment that changes nothing.
    _put(base, chain, -node if ufunc is np.subtract else graph.apply("Identity", node))


# ---- Functions ----


@rule(np.take, method="take")
def _take(a: object, indices: object, axis: object = None) -> Array:
    array, chosen = to_array(a), to_array(indices)
    if chosen.dtype.kind != "i":
        raise Decline("the indices are not signed integers")
    node = graph.ravel(array.read()) if axis is None else array.read()
    place = 0 if axis is None else to_axis(axis, array.ndim)
    return result(read_through(node, _pick(node, [place], [_to_index_node(chosen)], place)))


@rule(np.take_along_axis)
def _take_along_axis(arr: object, indices: object, axis: object = -1) -> Any:
    array, chosen = _subject(arr), _subject(indices)
    if chosen.dtype.kind != "i" or chosen.ndim != array.ndim:
        raise Decline("the indices are not signed integers with the array's rank")
    others = range(array.ndim)
    key = [
        Array(graph.unsqueeze(graph.iota(extent), [other for other in others if other != i]))
        for i, extent in enumerate(array.shape)
    ]
    key[to_axis(axis, array.ndim)] = chosen
    return subscript(array, tuple(key))


@rule(np.copyto)
def _copy_to(dst: object, src: object, casting: Any = "same_kind", where: object = True) -> None:
    target = _subject(dst)
    np.copyto(np.empty((), target.dtype), ufuncs.sole(src), casting)
    if where is True:
        assign_whole(target, src)
    else:
        target.write(graph.where(ufuncs.to_mask(where), assigned_node(src, target), target.read()))


@rule(method="fill")
def _fill(a: object, value: object, /) -> None:
    if not is_number(value):
        raise Decline("an array is filled only with a number")
    assign_whole(_subject(a), value)
