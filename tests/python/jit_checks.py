"""Compares a jitted function with the function itself."""

import copy
import types

import numpy as np

import tensmith
from tensmith.jit import decorate
from tensmith.jit.cache import Cache
from tensmith.jit.policy import Settings


def assert_same(actual, expected, seen=None):
    """The same types at every level, the same values, and the same sharing of mutable objects."""
    seen = {} if seen is None else seen
    assert type(actual) is type(expected)
    if isinstance(expected, list | dict | np.ndarray) or hasattr(expected, "__dict__"):
        if id(expected) in seen:
            assert seen[id(expected)][1] is actual
            return
        seen[id(expected)] = expected, actual
    if isinstance(expected, tensmith.Tensor):
        assert_same(actual.numpy(), expected.numpy())
    elif isinstance(expected, np.ndarray | np.floating | float):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7, strict=True)
    elif isinstance(expected, list | tuple | set):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, seen)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()), seen)
    elif isinstance(expected, types.FunctionType):
        assert actual.__code__ is expected.__code__
    elif hasattr(expected, "__dict__") and not isinstance(expected, type):
        assert_same(vars(actual), vars(expected), seen)
    else:
        assert repr(actual) == repr(expected)


class Compiled:
    """A function under strict mode, with a cache of its own."""

    def __init__(self, function, **settings):
        self.function = function
        self.cache = Cache(lambda: Settings(strict=True, **settings))
        self.jitted = decorate(function, self.cache)

    @property
    def translations(self):
        return self.cache.translate_count

    def check(self, *arguments, **keywords):
        """Call both on copies of the arguments. Compare the results, and the copies afterwards."""
        ours, theirs = copy.deepcopy((arguments, keywords)), copy.deepcopy((arguments, keywords))
        actual = self.jitted(*ours[0], **ours[1])
        assert_same((actual, ours), (self.function(*theirs[0], **theirs[1]), theirs))
        return actual


def vector(size=8, start=0.0):
    return np.cos(np.arange(size) + start)
