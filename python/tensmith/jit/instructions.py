"""Turns the bytecode of CPython 3.11 to 3.14 into one small instruction set.

A *step* is a place where CPython's own frame could be stopped and resumed: one of its instructions,
or the few that 3.11 needs for a call. Each step becomes a short list of operations. Between steps
the stack is laid out as CPython's is, so that native.py can hand it over in either direction.
"""

import dis
import enum
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from tensmith.jit.records import MISSING, NULL

VERSION = sys.version_info[:2]
NULL_FOLLOWS_CALLABLE = VERSION >= (3, 13)
# How many instructions at FOR_ITER's target are there only to drop the iterator.
LOOP_END_LENGTH = {(3, 11): 0, (3, 12): 1}.get(VERSION, 2)


class Op(enum.Enum):
    CONSTANT = enum.auto()
    POP = enum.auto()
    COPY = enum.auto()
    SWAP = enum.auto()
    PACK = enum.auto()  # Makes a tuple of the top n.
    UNPACK = enum.auto()  # (n before the star, n after it or None if there is no star)
    LOAD = enum.auto()  # These take an index into the frame's variables, cells included.
    STORE = enum.auto()
    DELETE = enum.auto()
    SET_ASIDE = enum.auto()  # Moves a variable, bound or not, to the stack.
    MAKE_CELL = enum.auto()
    LOAD_CELL = enum.auto()
    STORE_CELL = enum.auto()
    LOAD_GLOBAL = enum.auto()
    STORE_GLOBAL = enum.auto()
    DELETE_GLOBAL = enum.auto()
    APPLY = enum.auto()  # (function, for each of its arguments the place among the top n)
    CALL = enum.auto()  # (how many arguments, whether a tuple of keywords is on top)
    CALL_SPREAD = enum.auto()  # Under a sequence, and a mapping or NULL.
    MAKE_FUNCTION = enum.auto()
    JUMP = enum.auto()
    BRANCH = enum.auto()  # Jumps if the popped value's truth is the argument.
    NEXT = enum.auto()  # Pushes the iterator's next item, or pops the iterator and jumps.
    DELEGATE = enum.auto()  # The heart of `yield from`.
    RETURN = enum.auto()
    YIELD = enum.auto()
    RAISE = enum.auto()  # With 0, 1 or 2 operands, as the statement has.
    ENTER_HANDLER = enum.auto()
    LEAVE_HANDLER = enum.auto()
    UNSUPPORTED = enum.auto()


class Intrinsic(enum.Enum):
    """What APPLY may be given besides Python's own functions."""

    PAIRED = enum.auto()  # A dict from a tuple of keys and values in turn.
    KEYED = enum.auto()  # A dict from a tuple of keys, and the values.
    UPDATE = enum.auto()  # {**mapping}
    MERGE = enum.auto()  # f(**mapping), in which a key must not repeat.
    JOINED = enum.auto()
    COMPLETE_FUNCTION = enum.auto()  # Sets the defaults, the closure ...
    SPECIAL_METHOD = enum.auto()  # Looks on the type alone.
    LEAVE = enum.auto()  # Calls __exit__ for an exception.
    MATCHES = enum.auto()  # An exception, with the classes of an `except`.
    IS_SEQUENCE = enum.auto()
    IS_MAPPING = enum.auto()
    IMPORTED = enum.auto()
    IMPORTED_FROM = enum.auto()


class Entry(enum.Enum):
    """What a place on CPython's stack is known to hold."""

    OBJECT = enum.auto()
    NULL = enum.auto()
    UNSAFE = enum.auto()  # Either of those, or part of a handler's state. It cannot be handed over.


Operation: TypeAlias = tuple[Op, Any]


class Handler(NamedTuple):
    target: int
    depth: int
    pushes_offset: bool


class Step(NamedTuple):
    operations: tuple[Operation, ...]
    name: str  # CPython's.
    position: int  # Of its first instruction among CPython's, not counting EXTENDED_ARG.
    line: int
    target: int | None
    falls_through: bool
    handler: Handler | None
    growth: int  # Of the stack, if it falls through.
    growth_on_jump: int
    leaves: tuple[Entry, ...]  # What is on top afterwards, if that may be other than objects.


# In the order of BINARY_OP's argument.
ARITHMETIC = (
    *("add", "and", "floordiv", "lshift", "matmul", "mul", "mod"),
    *("or", "pow", "rshift", "sub", "truediv", "xor"),
)
_BINARY_OPERATORS = [
    *(getattr(operator, f"__{name}__") for name in ARITHMETIC),
    *(getattr(operator, f"__i{name}__") for name in ARITHMETIC),
    operator.getitem,
]
_COMPARISONS = dict(
    zip(
        ["<", "<=", "==", "!=", ">", ">="],
        [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge],
        strict=True,
    )
)
_CONVERSIONS = [None, str, repr, ascii]
_COMMON_CONSTANTS = [AssertionError, NotImplementedError, tuple, all, any]
_FUNCTION_PARTS = {
    16: "__annotate__",
    8: "__closure__",
    4: "__annotations__",
    2: "__kwdefaults__",
    1: "__defaults__",
}
_POP: Operation = (Op.POP, None)
_SWAP: Operation = (Op.SWAP, 2)
_NOT = (Op.APPLY, (operator.not_, (0,)))


def _constant(value: object) -> Operation:
    return Op.CONSTANT, value


def _apply(function: object, *order: int) -> Operation:
    return Op.APPLY, (function, order)


def _callable(*load: Operation) -> list[Operation]:
    """Loads something, and puts the NULL on the side where this version wants it."""
    return [*load, _constant(NULL)] if NULL_FOLLOWS_CALLABLE else [*load, _constant(NULL), _SWAP]


def _attribute(name: str) -> list[Operation]:
    return [_constant(name), _apply(getattr, 0, 1)]


def _add_to(depth: int, method: object, count: int = 1) -> list[Operation]:
    """Calls a method of the container `depth` places below its `count` arguments."""
    return [(Op.COPY, depth + count), _apply(method, count, *range(count)), _POP]


def _collect(count: int, function: object) -> list[Operation]:
    return [(Op.PACK, count), _apply(function, 0)]


def _set_function_part(flag: int) -> list[Operation]:
    return [_constant(_FUNCTION_PARTS[flag]), _apply(Intrinsic.COMPLETE_FUNCTION, 1, 2, 0)]


def _format_value(flags: int) -> list[Operation]:
    conversion = _CONVERSIONS[flags & 3]
    convert = [_SWAP, _apply(conversion, 0), _SWAP] if conversion else []
    return [*([] if flags & 4 else [_constant("")]), *convert, _apply(format, 0, 1)]


def _load_attribute(argument: int, name: str) -> list[Operation]:
    return _callable(*_attribute(name)) if VERSION >= (3, 12) and argument & 1 else _attribute(name)


def _load_super_attribute(argument: int, name: str) -> list[Operation]:
    load = [_apply(operator.call, 0, 1, 2), *_attribute(name)]
    return _callable(*load) if argument & 1 else load


def _call_exit() -> list[Operation]:
    """The stack has __exit__ (in 3.14 with its NULL), an offset and two exceptions."""
    return [(Op.COPY, 5 if VERSION >= (3, 14) else 4), (Op.COPY, 2), _apply(Intrinsic.LEAVE, 0, 1)]


_ENTER = [
    (Op.COPY, 1),
    _constant("__exit__"),
    _apply(Intrinsic.SPECIAL_METHOD, 0, 1),
    _SWAP,
    _constant("__enter__"),
    _apply(Intrinsic.SPECIAL_METHOD, 0, 1),
    _apply(operator.call, 0),
]
_IS_NONE = [_constant(None), _apply(operator.is_, 0, 1)]

_FIXED: dict[str, list[Operation]] = {
    "NOP": [],
    "RESUME": [],
    "NOT_TAKEN": [],
    "COPY_FREE_VARS": [],  # A frame starts with its free variables in place.
    "PRECALL": [],
    "RETURN_GENERATOR": [_constant(None)],  # What the first next() sends.
    "POP_TOP": [_POP],
    "POP_ITER": [_POP],
    "END_SEND": [_SWAP, _POP],
    "PUSH_NULL": [_constant(NULL)],
    "LOAD_ASSERTION_ERROR": [_constant(AssertionError)],
    "UNARY_NEGATIVE": [_apply(operator.neg, 0)],
    "UNARY_POSITIVE": [_apply(operator.pos, 0)],
    "INTRINSIC_UNARY_POSITIVE": [_apply(operator.pos, 0)],
    "UNARY_INVERT": [_apply(operator.invert, 0)],
    "UNARY_NOT": [_NOT],
    "TO_BOOL": [_apply(bool, 0)],
    "BINARY_SUBSCR": [_apply(operator.getitem, 0, 1)],
    "STORE_SUBSCR": [_apply(operator.setitem, 1, 2, 0), _POP],
    "DELETE_SUBSCR": [_apply(operator.delitem, 0, 1), _POP],
    "BINARY_SLICE": [_apply(slice, 0, 1), _apply(operator.getitem, 0, 1)],
    "STORE_SLICE": [_apply(slice, 0, 1), _apply(operator.setitem, 1, 2, 0), _POP],
    "LIST_TO_TUPLE": [_apply(tuple, 0)],
    "INTRINSIC_LIST_TO_TUPLE": [_apply(tuple, 0)],
    "GET_ITER": [_apply(iter, 0)],
    "GET_YIELD_FROM_ITER": [_apply(iter, 0)],
    "GET_LEN": [(Op.COPY, 1), _apply(len, 0)],
    "MATCH_SEQUENCE": [(Op.COPY, 1), _apply(Intrinsic.IS_SEQUENCE, 0)],
    "MATCH_MAPPING": [(Op.COPY, 1), _apply(Intrinsic.IS_MAPPING, 0)],
    "FORMAT_SIMPLE": [_apply(format, 0)],
    "FORMAT_WITH_SPEC": [_apply(format, 0, 1)],
    "FOR_ITER": [(Op.NEXT, None)],
    "SEND": [(Op.DELEGATE, None)],
    "JUMP_FORWARD": [(Op.JUMP, None)],
    "JUMP_BACKWARD": [(Op.JUMP, None)],
    "JUMP_BACKWARD_NO_INTERRUPT": [(Op.JUMP, None)],
    "POP_JUMP_IF_TRUE": [(Op.BRANCH, True)],
    "POP_JUMP_IF_FALSE": [(Op.BRANCH, False)],
    "POP_JUMP_IF_NONE": [*_IS_NONE, (Op.BRANCH, True)],
    "POP_JUMP_IF_NOT_NONE": [*_IS_NONE, (Op.BRANCH, False)],
    "JUMP_IF_TRUE_OR_POP": [(Op.COPY, 1), (Op.BRANCH, True), _POP],
    "JUMP_IF_FALSE_OR_POP": [(Op.COPY, 1), (Op.BRANCH, False), _POP],
    "RETURN_VALUE": [(Op.RETURN, None)],
    "YIELD_VALUE": [(Op.YIELD, None)],
    "RERAISE": [(Op.RAISE, 1)],
    "PUSH_EXC_INFO": [(Op.ENTER_HANDLER, None)],
    "POP_EXCEPT": [(Op.LEAVE_HANDLER, None)],
    "CHECK_EXC_MATCH": [(Op.COPY, 2), _apply(Intrinsic.MATCHES, 1, 0)],
    "BEFORE_WITH": _ENTER,
    "WITH_EXCEPT_START": _call_exit(),
}

# Each takes the instruction's number, and what `dis` makes of it.
_RULES: dict[str, Callable[[int, Any], list[Operation]]] = {
    "LOAD_CONST": lambda _, value: [_constant(value)],
    "KW_NAMES": lambda _, names: [_constant(names)],
    "LOAD_SMALL_INT": lambda n, _: [_constant(n)],
    "LOAD_COMMON_CONSTANT": lambda n, _: [_constant(_COMMON_CONSTANTS[n])],
    "RETURN_CONST": lambda _, value: [_constant(value), (Op.RETURN, None)],
    "COPY": lambda n, _: [(Op.COPY, n)],
    "SWAP": lambda n, _: [(Op.SWAP, n)],
    "LOAD_FAST": lambda n, _: [(Op.LOAD, n)],
    "LOAD_FAST_CHECK": lambda n, _: [(Op.LOAD, n)],
    "LOAD_CLOSURE": lambda n, _: [(Op.LOAD, n)],
    "STORE_FAST": lambda n, _: [(Op.STORE, n)],
    "DELETE_FAST": lambda n, _: [(Op.DELETE, n)],
    "LOAD_FAST_AND_CLEAR": lambda n, _: [(Op.SET_ASIDE, n)],
    "LOAD_FAST_LOAD_FAST": lambda n, _: [(Op.LOAD, n >> 4), (Op.LOAD, n & 15)],
    "STORE_FAST_LOAD_FAST": lambda n, _: [(Op.STORE, n >> 4), (Op.LOAD, n & 15)],
    "STORE_FAST_STORE_FAST": lambda n, _: [(Op.STORE, n >> 4), (Op.STORE, n & 15)],
    "MAKE_CELL": lambda n, _: [(Op.MAKE_CELL, n)],
    "LOAD_DEREF": lambda n, _: [(Op.LOAD_CELL, n)],
    "STORE_DEREF": lambda n, _: [(Op.STORE_CELL, n)],
    "LOAD_GLOBAL": lambda n, name: (
        _callable((Op.LOAD_GLOBAL, name)) if n & 1 else [(Op.LOAD_GLOBAL, name)]
    ),
    "DELETE_DEREF": lambda n, _: [(Op.LOAD_CELL, n), _POP, _constant(MISSING), (Op.STORE_CELL, n)],
    "DELETE_GLOBAL": lambda _, name: [(Op.DELETE_GLOBAL, name)],
    "STORE_GLOBAL": lambda _, name: [(Op.STORE_GLOBAL, name)],
    "LOAD_ATTR": _load_attribute,
    "LOAD_METHOD": lambda _, name: _callable(*_attribute(name)),
    "LOAD_SUPER_ATTR": _load_super_attribute,
    "LOAD_SPECIAL": lambda n, _: _callable(
        _constant(("__enter__", "__exit__", "__aenter__", "__aexit__")[n]),
        _apply(Intrinsic.SPECIAL_METHOD, 0, 1),
    ),
    "STORE_ATTR": lambda _, name: [_constant(name), _apply(setattr, 1, 2, 0), _POP],
    "DELETE_ATTR": lambda _, name: [_constant(name), _apply(delattr, 0, 1), _POP],
    "IMPORT_NAME": lambda _, name: [_constant(name), _apply(Intrinsic.IMPORTED, 2, 1, 0)],
    "IMPORT_FROM": lambda _, name: [
        (Op.COPY, 1),
        _constant(name),
        _apply(Intrinsic.IMPORTED_FROM, 0, 1),
    ],
    "BINARY_OP": lambda n, _: [_apply(_BINARY_OPERATORS[n], 0, 1)],
    "COMPARE_OP": lambda n, sign: [
        _apply(_COMPARISONS[sign], 0, 1),
        *([_apply(bool, 0)] if VERSION >= (3, 13) and n & 16 else []),
    ],
    "IS_OP": lambda n, _: [_apply(operator.is_, 0, 1), *[_NOT] * n],
    "CONTAINS_OP": lambda n, _: [_apply(operator.contains, 1, 0), *[_NOT] * n],
    "BUILD_TUPLE": lambda n, _: [(Op.PACK, n)],
    "BUILD_LIST": lambda n, _: _collect(n, list),
    "BUILD_SET": lambda n, _: _collect(n, set),
    "BUILD_MAP": lambda n, _: _collect(2 * n, Intrinsic.PAIRED),
    "BUILD_STRING": lambda n, _: [_apply(Intrinsic.JOINED, *range(n))],
    "BUILD_SLICE": lambda n, _: [_apply(slice, *range(n))],
    "BUILD_CONST_KEY_MAP": lambda n, _: [_apply(Intrinsic.KEYED, n, *range(n))],
    "LIST_APPEND": lambda n, _: _add_to(n, list.append),
    "LIST_EXTEND": lambda n, _: _add_to(n, list.extend),
    "SET_ADD": lambda n, _: _add_to(n, set.add),
    "SET_UPDATE": lambda n, _: _add_to(n, set.update),
    "MAP_ADD": lambda n, _: _add_to(n, operator.setitem, 2),
    "DICT_UPDATE": lambda n, _: _add_to(n, Intrinsic.UPDATE),
    "DICT_MERGE": lambda n, _: _add_to(n, Intrinsic.MERGE),
    "UNPACK_SEQUENCE": lambda n, _: [(Op.UNPACK, (n, None))],
    "UNPACK_EX": lambda n, _: [(Op.UNPACK, (n & 0xFF, n >> 8))],
    "FORMAT_VALUE": lambda n, _: _format_value(n),
    "CONVERT_VALUE": lambda _, conversion: [_apply(conversion, 0)],
    "CALL": lambda n, _: [(Op.CALL, (n, False))],
    "CALL_KW": lambda n, _: [(Op.CALL, (n, True))],
    "CALL_FUNCTION_EX": lambda n, _: [
        *([] if VERSION >= (3, 14) or n & 1 else [_constant(NULL)]),
        (Op.CALL_SPREAD, None),
    ],
    "MAKE_FUNCTION": lambda n, _: [
        (Op.MAKE_FUNCTION, None),
        *(x for flag in _FUNCTION_PARTS if n & flag for x in _set_function_part(flag)),
    ],
    "SET_FUNCTION_ATTRIBUTE": lambda n, _: _set_function_part(n),
    "RAISE_VARARGS": lambda n, _: [(Op.RAISE, n)],
}

_NEVER_FALL_THROUGH = (Op.JUMP, Op.RETURN, Op.RAISE)


def _plain_name(instruction: dis.Instruction) -> str:
    if instruction.opname == "CALL_INTRINSIC_1":
        return instruction.argrepr
    name = instruction.opname.replace("_BORROW", "")
    return name.replace("_FORWARD_IF", "_IF").replace("_BACKWARD_IF", "_IF")


def _operations(group: list[dis.Instruction], code: CodeType) -> list[Operation]:
    operations: list[Operation] = []
    for instruction in group:
        name, number = _plain_name(instruction), instruction.arg or 0
        if name in _FIXED:
            operations += _FIXED[name]
        elif name == "CALL" and group[0].opname == "KW_NAMES":
            operations += _RULES["CALL_KW"](number, None)
        elif name in _RULES:
            meaning = code.co_consts[number] if name == "KW_NAMES" else instruction.argval
            operations += _RULES[name](number, meaning)
        else:
            operations.append((Op.UNSUPPORTED, name))
    return operations


def _leaves(name: str, operations: list[Operation]) -> tuple[Entry, ...]:
    if name == "PUSH_NULL":
        return (Entry.NULL,)
    if name.startswith("CALL"):
        return (Entry.OBJECT,)
    if name == "LOAD_FAST_AND_CLEAR":
        return (Entry.UNSAFE,)
    if not any(argument is NULL for _, argument in operations):
        return (Entry.UNSAFE, Entry.UNSAFE) if name == "PUSH_EXC_INFO" else ()
    if name != "LOAD_GLOBAL":
        return Entry.UNSAFE, Entry.UNSAFE  # CPython may load a method unbound, beside its `self`.
    return (Entry.OBJECT, Entry.NULL) if NULL_FOLLOWS_CALLABLE else (Entry.NULL, Entry.OBJECT)


def decode(code: CodeType) -> list[Step]:
    """The steps of `code`. Targets are indices into the list."""
    bytecode = dis.Bytecode(code)
    groups: list[list[dis.Instruction]] = []
    index_at: dict[int, int] = {}
    is_open = False
    for instruction in bytecode:
        if not is_open:
            groups.append([])
        index_at[instruction.offset] = len(groups) - 1
        is_open = instruction.opname in ("EXTENDED_ARG", "KW_NAMES", "PRECALL")
        if instruction.opname != "EXTENDED_ARG":
            groups[-1].append(instruction)

    handlers: dict[int, Handler] = {}
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        handler = Handler(index_at[entry.target], entry.depth, entry.lasti)
        handlers |= dict.fromkeys(range(entry.start, entry.end, 2), handler)

    steps: list[Step] = []
    position, line = 0, code.co_firstlineno
    for index, group in enumerate(groups):
        last = group[-1]
        operations = _operations(group, code)
        # A branch finds the truth of its operand itself, so an array can get as far as the branch.
        if operations[-1:] == _FIXED["TO_BOOL"] and is_test(groups[index + 1][0].opname):
            operations.pop()
        target = index_at[last.argval] if last.opcode in dis.hasjrel else None
        growth = sum(dis.stack_effect(x.opcode, x.arg, jump=False) for x in group)
        growth_on_jump = dis.stack_effect(last.opcode, last.arg, jump=True)
        if last.opname == "FOR_ITER" and target is not None:
            target += LOOP_END_LENGTH
            growth_on_jump = -1
        line = (last.positions and last.positions.lineno) or line
        steps.append(
            Step(
                operations=tuple(operations),
                name=last.opname,
                position=position,
                line=line,
                target=target,
                falls_through=not (operations and operations[-1][0] in _NEVER_FALL_THROUGH),
                handler=handlers.get(last.offset),
                growth=growth,
                growth_on_jump=growth_on_jump,
                leaves=_leaves(last.opname, operations),
            )
        )
        position += len(group)
    return steps


def is_test(name: str) -> bool:
    """Whether this instruction of CPython's pops a value and jumps on its truth."""
    return name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE"))
