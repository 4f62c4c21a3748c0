"""Compares a function as the JIT compiles it with the function itself, in all that NumPy shows."""

import itertools

import numpy as np

from tensmith.jit import capture
from tensmith.jit.trace import Proxy, Trace
from tensmith.jit.trace.program import leaves, map_nest

# A few roundings in the last place, of the largest number that a case works with.
TOLERANCES = {2: 4e-3, 4: 2e-6, 8: 1e-14}


def compiled(function):
    """`function` as one segment, which must run: a break or a refusal fails the test."""

    def call(*arguments):
        trace = Trace()
        result = capture(function, arguments, {}, trace)
        proxies = [leaf for leaf in leaves(result) if isinstance(leaf, Proxy)]
        outputs = trace.finish(proxies)(*trace.examples)
        assert isinstance(outputs, tuple), f"the segment gave {outputs}"
        values = dict(zip(proxies, outputs, strict=True))
        return map_nest(lambda leaf: values[leaf] if isinstance(leaf, Proxy) else leaf, result)

    return call


def _long_strides(array):
    pairs = zip(array.shape, array.strides, strict=True)
    return [stride for extent, stride in pairs if extent > 1 and array.size]


def assert_same(found, expected, is_exact=False):
    """Two nests: their types, values and layouts, and which of their arrays share memory."""
    assert map_nest(type, found) == map_nest(type, expected)
    found, expected = leaves(found), leaves(expected)
    for a, b in zip(found, expected, strict=True):
        if np.asarray(b).dtype.kind == "f" and not is_exact:
            tolerance = TOLERANCES[np.asarray(b).itemsize]
            scale = np.abs(b, where=np.isfinite(b), out=np.zeros(np.shape(b))).max(initial=0)
            np.testing.assert_allclose(a, b, tolerance, tolerance * scale, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)
        if isinstance(b, np.ndarray):
            assert _long_strides(a) == _long_strides(b)
            assert a.flags.writeable == b.flags.writeable
    arrays = [pair for pair in zip(found, expected, strict=True) if type(pair[1]) is np.ndarray]
    for (a, b), (c, d) in itertools.combinations(arrays, 2):
        assert (a is c, np.shares_memory(a, c)) == (b is d, np.shares_memory(b, d))


def check(function, make_arguments, compile=compiled, is_exact=False):
    """The results, and the arguments afterwards. Each side gets arguments of its own."""
    ours, theirs = make_arguments(), make_arguments()
    with np.errstate(all="ignore"):
        expected = function(*theirs)
        found = compile(function)(*ours)
    assert_same((found, ours), (expected, theirs), is_exact)
