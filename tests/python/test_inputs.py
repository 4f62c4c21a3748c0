"""The forms in which a tensor may be given, and which conversions are made for it."""

import ctypes
import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tensmith
from tiny_models import identity

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
MATRIX = np.arange(24, dtype=np.float32).reshape(4, 6)


def passed_through(value, dtype):
    return tensmith.Session(identity(dtype)).run({"x": value})["y"]


class DLPackOnly:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(DLPackOnly):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return MATRIX


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


ARRAYS = {
    "contiguous": MATRIX,
    "strided": MATRIX[::2, 1::2],
    "reversed": MATRIX[::-1, ::-1],
    "fortran": np.asfortranarray(MATRIX),
    "broadcast": np.broadcast_to(MATRIX[0], (3, 6)),
    "read_only": read_only(MATRIX),
    "byte_swapped": MATRIX.astype(MATRIX.dtype.newbyteorder()),
    "byte_swapped_float64": MATRIX.astype(np.dtype(np.float64).newbyteorder()),
    "unaligned": unaligned(MATRIX),
    "empty": MATRIX[:0],
    "empty_strided": MATRIX[::2, :0],
    "no_axes": np.array(3, np.float32),
    "scalar": np.float32(3),
    "subclass": MATRIX.view(np.recarray),
    "list": MATRIX.tolist(),
    "list_of_arrays": list(MATRIX),
    "memoryview": memoryview(MATRIX),
    "array_protocol": ArrayLike(),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_any_layout_gives_its_values(form):
    expected = np.array(ARRAYS[form], np.float32)
    np.testing.assert_array_equal(passed_through(ARRAYS[form], np.float32), expected, strict=True)


@pytest.mark.parametrize("exporter", [DLPackOnly, OldDLPack])
@pytest.mark.parametrize("array", [MATRIX, MATRIX.T, MATRIX.astype(np.int8)])
def test_dlpack(exporter, array):
    np.testing.assert_array_equal(passed_through(exporter(array), np.float32), array)


@pytest.mark.parametrize("exporter", [DLPackOnly, OldDLPack])
def test_dlpack_bfloat16(exporter):
    class BFloat16Exporter(exporter):
        """NumPy cannot export bfloat16, so this changes the type code of a uint16 export."""

        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            name, header = (b"dltensor_versioned", 32) if options else (b"dltensor", 0)
            signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
            ctypes.c_uint8.from_address(address + header + 20).value = 4
            return capsule

    expected = MATRIX.astype(BFLOAT16)
    result = passed_through(BFloat16Exporter(expected.view(np.uint16)), BFLOAT16)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("form", "copied"),
    [(np.asarray, False), (read_only, False), (DLPackOnly, False), (np.asfortranarray, True)],
)
def test_only_what_is_not_contiguous_is_copied(form, copied):
    array = np.ones((512, 512), np.float32)
    value = form(array)
    session = tensmith.Session(identity(np.float32))
    session.run({"x": value})
    tracemalloc.start()  # It sees what NumPy allocates, and not the output, which is the library's.
    try:
        session.run({"x": value})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (peak >= array.nbytes) == copied


def hardest_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    limits = ml_dtypes.finfo(dtype)
    return np.array([limits.max, -limits.smallest_subnormal, 1 + float(limits.eps)], dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Of overflow in the casts.
@pytest.mark.parametrize(("given", "wanted"), list(itertools.product(DTYPES, DTYPES)), ids=str)
def test_a_type_is_converted_only_without_loss(given, wanted):
    values = hardest_values(given)
    expected = values.astype(wanted)
    if expected.tolist() == values.tolist() or (given == np.float64 and wanted in FLOATS):
        np.testing.assert_array_equal(passed_through(values, wanted), expected, strict=True)
    else:
        with pytest.raises(tensmith.InputError, match=f'"x" is {given},.* takes {wanted},'):
            passed_through(np.zeros(2, given), wanted)


def test_both_of_numpys_64_bit_integers_are_int64():
    for code in "lq":
        assert passed_through(np.array([2**62 + 1], code), np.int64).tolist() == [2**62 + 1]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1, 2, 3], np.int32),
        ([[0, 255]], np.uint8),
        ([1, 2**24], np.float32),
        ([0.1, 1], np.float16),
        ([1, 256], BFLOAT16),
        ([1.0, -2.0], np.int64),
        ([2**64 - 1, 1], np.uint64),
        ([2**70], np.float32),
        ([0, 1], bool),
        ((True, False), np.float32),
        (range(3), np.int8),
        ([], np.int64),
        ([[], []], bool),
        (7, np.int16),
        (0.5, np.float32),
    ],
)
def test_python_numbers_that_fit_are_accepted(value, dtype):
    np.testing.assert_array_equal(passed_through(value, dtype), np.array(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1.5], np.int64),
        ([float("nan")], np.int32),
        ([float("inf")], np.int64),
        ([256], np.uint8),
        ([-1], np.uint64),
        ([2**63], np.int64),
        ([2**24 + 1], np.float32),
        ([2**53 + 1], np.float64),
        ([np.int64(2**53 + 1)], np.float64),
        ([np.int64(300)], np.uint8),
        ([2], bool),
        ([None], np.float32),
        ([None], bool),
        ([1j], np.float32),
        (["1"], np.float32),
        ("1", np.float32),
        (None, np.float32),
        (np.float64(1), np.int64),
        (np.int64(1), np.int32),
        (np.array([1], object), np.int64),
        (np.array([1j]), np.float64),
        (np.array(["2020"], "datetime64[Y]"), np.int64),
    ],
    ids=repr,
)
def test_values_that_would_change_are_refused(value, dtype):
    with pytest.raises(tensmith.InputError, match=f'"x".*{np.dtype(dtype)}'):
        passed_through(value, dtype)


def test_a_ragged_list_is_refused():
    with pytest.raises(tensmith.InputError, match='"x" cannot be read'):
        passed_through([[1, 2], [3]], np.float32)


def test_too_many_axes_are_refused():
    with pytest.raises(tensmith.InputError, match="17 axes"):
        passed_through(np.zeros((1,) * 17, np.float32), np.float32)
