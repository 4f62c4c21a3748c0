"""Whatever is done to a checkpoint, loading it succeeds, or explains itself and changes nothing."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tensmith
from tensmith import Trainer, optim
from training_models import batch_of, cross_entropy, mlp, snapshot

EXAMPLES = settings(max_examples=150, deadline=None, derandomize=True, database=None)
PLACES = st.integers(0, 1 << 16)  # Each is taken modulo how many there are.


def everything(trainer):
    schedules = [scheduler.state_dict() for scheduler in trainer.optimizer.schedulers]
    return snapshot(trainer), trainer.optimizer.state_dict()["param_groups"], schedules


class Subject:
    """A trainer, the state that it is in, and the checkpoint of a later one."""

    def __init__(self, folder):
        optimizer = optim.Adam(lr=0.01)
        scheduler = optim.lr_scheduler.StepLR(optimizer, 1)
        self.trainer = Trainer(
            mlp(), cross_entropy, optimizer, scheduler=scheduler, compile="never", threads=1
        )
        self.start, self.path = folder / "start", folder / "damaged"
        for seed, path in enumerate([self.start, self.path]):
            self.trainer.step(batch_of(seed))
            self.trainer.save_checkpoint(path)
        self.contents, self.tensors = self.path.read_bytes(), safetensors.numpy.load_file(self.path)
        with safetensors.safe_open(self.path, "numpy") as file:
            self.metadata = file.metadata()
        self.trainer.load_checkpoint(self.path)
        self.saved = everything(self.trainer)

    def accepts(self, contents):
        self.trainer.load_checkpoint(self.start)
        before = everything(self.trainer)
        self.path.write_bytes(contents)
        try:
            self.trainer.load_checkpoint(self.path)
        except tensmith.Error as error:
            assert f'checkpoint "{self.path}"' in str(error)
            assert everything(self.trainer) == before
            return False
        return True

    def unchecked(self, tensors=(), **metadata):
        """With those changes, and without the checksum that earlier releases did not write."""
        metadata = {k: v for k, v in (self.metadata | metadata).items() if k != "checksum"}
        return safetensors.numpy.save(self.tensors | dict(tensors), metadata)


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("checkpoints"))


@EXAMPLES
@given(place=PLACES, removed=st.sampled_from([0, 1, 8, 1 << 16]), added=st.binary(max_size=8))
def test_cut_or_spliced_bytes_never_load_as_something_else(subject, place, removed, added):
    whole = subject.contents
    place %= len(whole)
    if subject.accepts(whole[:place] + added + whole[place + removed :]):
        assert everything(subject.trainer) == subject.saved


@EXAMPLES
@given(place=PLACES, bit=st.integers(0, 7))
@example(place=-1, bit=0)
def test_a_flipped_bit_never_loads_as_something_else(subject, place, bit):
    contents = bytearray(subject.contents)
    contents[place % len(contents)] ^= 1 << bit
    if subject.accepts(contents):
        assert everything(subject.trainer) == subject.saved


def slots(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from slots(container[key])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@EXAMPLES
@given(place=PLACES, value=JSON, removes=st.booleans())
def test_damaged_settings_are_found_without_a_checksum(subject, place, value, removes):
    entries = {key: json.loads(subject.metadata[key]) for key in ("optimizer", "batch")}
    choices = list(slots(entries))
    container, key = choices[place % len(choices)]
    container[key] = value
    if removes:
        del container[key]
    changed = {key: json.dumps(entry) for key, entry in entries.items()}
    if subject.accepts(subject.unchecked(**changed)):
        assert snapshot(subject.trainer) == subject.saved[0]


def test_a_checkpoint_without_a_checksum_loads(subject):
    assert subject.accepts(subject.unchecked())
    assert everything(subject.trainer) == subject.saved


@pytest.mark.parametrize("scale", [0.0, np.inf, np.nan])
def test_a_loss_scale_that_no_step_could_use_is_refused(subject, scale):
    assert not subject.accepts(subject.unchecked({"@loss_scale": np.array(scale)}))


@pytest.mark.parametrize("dtype", [b'"F8_E4M3"', b'"BF16"', b'"U8"'])
def test_a_tensor_of_a_strange_type_is_refused(subject, dtype):
    size = 2 if b"16" in dtype else 1
    entry = b'{"dtype":%b,"shape":[1],"data_offsets":[0,%d]}' % (dtype, size)
    header = b'{"__metadata__":%b,"w":%b}' % (json.dumps(subject.metadata).encode(), entry)
    assert not subject.accepts(len(header).to_bytes(8, "little") + header + bytes(size))
