"""Subscripts and writing, against NumPy."""

import numpy as np
import pytest

import tensmith
from tensmith import Tensor, _core
from tensor_checks import Case, assert_holds, check

SHAPE = (3, 4, 5)
X = np.arange(60.0).reshape(SHAPE)


def random_item(random, extents):
    """An item of a subscript, and how many of the axes with `extents` it takes."""
    extent = extents[0]

    def bound():
        return None if random.random() < 0.3 else int(random.integers(-extent - 2, extent + 2))

    match random.integers(8):
        case 0 | 1:
            return int(random.integers(-extent, extent)), 1
        case 2 | 3:
            return slice(bound(), bound(), random.choice([None, 1, 2, -1, -3])), 1
        case 4:
            return slice(None), 1
        case 5:
            return None, 0
        case 6:
            shape = [(), (2,), (1, 2), (2, 1)][random.integers(4)]
            return random.permutation(np.arange(-extent, 0))[: max(shape, default=1)].reshape(
                shape
            ), 1
    mask = np.zeros(extents[: random.integers(1, 3)], bool)
    mask.flat[random.permutation(mask.size)[:2]] = True
    return mask, mask.ndim


def random_subscript(seed):
    random, items, used = np.random.default_rng(seed), [], 0
    while used < len(SHAPE) and (not items or random.random() < 0.8):
        item, count = random_item(random, SHAPE[used:])
        items.append(item)
        used += count
    return tuple(items)


SUBSCRIPTS = [
    *(..., (), True, False, [], [2, 0], np.int8(1), X > 20, (X > 99)[0:, 0, 0]),
    *(np.s_[..., -1], np.s_[0, ..., None, 1:], np.s_[[0, 1], ..., [2, 3]], np.s_[:, 0, ..., [1]]),
    *(
        np.s_[:, [0, 1], [2, 3]],
        np.s_[1, :, [0, 4]],
        np.s_[-9::-1],
        np.s_[: 10**30],
        np.s_[:, True],
    ),
    *map(random_subscript, range(40)),
]


@pytest.mark.parametrize("index", SUBSCRIPTS, ids=range(len(SUBSCRIPTS)))
def test_reading_and_writing_match_numpy(index):
    def read_and_write(x, value):
        y, z = x * 2, x * 3
        y[index], z[index] = value, 0.5
        return x[index], y, z

    check(Case("subscript", read_and_write, None, [SHAPE, X[index].shape[-1:]]))


def test_tensors_serve_as_indices_and_bounds():
    x, one = Tensor(X), Tensor(1)
    assert_holds(x[one, one : one + 2, Tensor([4, 0])], X[1, 1:3, [4, 0]])
    assert_holds(x[[one, one - 1]], X[[1, 0]])
    assert_holds(x[x % 7 == 0], X[X % 7 == 0])
    assert ["a", "b"][one] == "b"
    assert [row.shape for row in x] == [[4, 5]] * len(x)
    assert 59 in x


def test_varying_positions_share_one_program():
    x = Tensor(X)
    x[0, 0:1] = x[0, 1:2]
    before = len(_core.programs)
    for i in range(3):
        x[i, i : i + 1] = x[-i, i + 1 : i + 2]
    assert len(_core.programs) == before


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "index 3 is out of range for axis 0"),
        (np.s_[..., -6], "index -6 is out of range for axis 2"),
        (np.s_[:, [0, 4]], "index 4 is out of range"),
        ((0, 0, 0, 0), "for 4 axes"),
        ((..., ...), "one ellipsis"),
        (0.5, "integers or bools"),
        ("a", "integers or bools"),
        (np.ones(4, bool), "the mask has shape"),
        (np.s_[::0], "cannot be zero"),
    ],
)
def test_a_bad_subscript_is_refused_and_writes_nothing(index, message):
    x = Tensor(X)
    with pytest.raises(tensmith.Error, match=message):
        x[index]
    with pytest.raises(tensmith.Error, match=message):
        x[index] = 0
    assert_holds(x, X)


@pytest.mark.parametrize("index", [0, np.s_[1:], np.s_[..., :1], X > 57, ...])
def test_a_value_that_does_not_fit_is_refused(index):
    x = Tensor(X)
    with pytest.raises(tensmith.Error):
        x[index] = np.ones(3)
    assert_holds(x, X)


def test_a_write_reaches_no_other_holder_of_the_elements():
    for share in Tensor.detach, Tensor, np.asarray, np.from_dlpack, lambda x: x.reshape([3, 4, 5]):
        x = Tensor(X) + 0
        shared = share(x)
        x[0] = -1
        np.testing.assert_array_equal(np.asarray(shared), X)
        assert x[0].max() == -1


def test_a_write_to_unshared_elements_copies_nothing():
    x = Tensor(X) + 0
    address = np.asarray(x).ctypes.data
    x[1, 2] = 7
    assert np.asarray(x).ctypes.data == address
    x[::-1] = x
    assert x[1, 2, 0] == 7 and x[0, 0, 0] == 40


def test_a_write_to_a_part_goes_through_to_the_whole():
    x, expected = Tensor(X), X.copy()
    for array in x, expected:
        array[0][1][2:] = -1
        array[np.int64(1)][np.uint8(2)][3] = -2
        row, overlapping = array[2], array[1:, 0]
        row[0] = 5
        overlapping[:, 1] = 6
        row[1] *= 2
        array[[1]][0] = 9  # A copy.
    assert_holds(x, expected)


def test_in_place_methods_keep_the_object_and_augmented_assignment_does_not():
    x = same = Tensor([1.0, 4.0])
    assert x.sqrt_().add_(1).clip_(max=2.5).unsqueeze_(0) is x
    x += 1
    assert_holds(same, np.float32([[2, 2.5]]))
    with pytest.raises(tensmith.Error, match=r"float32\[2\], so it cannot be written into int64"):
        Tensor([1, 2]).add_(0.5)
