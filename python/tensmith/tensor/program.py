"""Program: a model that runs on Tensors, as one step of the tape."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from tensmith import _core
from tensmith._convert import is_float
from tensmith.builder import Builder
from tensmith.model import Model
from tensmith.recording import Recording
from tensmith.session import Compile, Device
from tensmith.tensor import autograd
from tensmith.tensor.operation import is_tensor

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor

LATEST_OPSET = 29
# There are thousands of programs, so each keeps little between its runs.
KEPT_WORKSPACE_BYTES = 1 << 16

seeds = random.Random()  # Each run that draws random numbers takes its seed from here.
_draw_seed = functools.partial(seeds.getrandbits, 64)


class Program(_core.Program):
    """Call it with the model's inputs in order: Tensors, dense arrays or Python numbers. It gives a
    tuple of Tensors, which are on the tape if an input wants a gradient.

    The tape keeps only the inputs. The backward pass is the same model with a Gradient node added,
    so it computes again whatever it needs of the rest, with the same random draws.

    Args:
        differentiable: Whether each output has a gradient. By default all floats do.
        is_random: Whether the model draws random numbers.
        outputs: The tensors to give, if not the model's outputs.
        packing: `list` to give a list, or None to give the only output.
    """

    def __init__(
        self,
        model: Model,
        differentiable: Sequence[bool] | None = None,
        is_random: bool = False,
        compile: Compile = "auto",
        outputs: tuple[str, ...] | None = None,
        packing: type | None = tuple,
        device: Device = "cpu",
    ) -> None:
        self.model, self.is_random, self.compile, self.device = model, is_random, compile, device
        self.session = _core.Session(
            model._handle,
            threads=0,
            plan_cache_capacity=0,
            compile=get_args(Compile).index(compile),
            isa=0,
            engine=0,
            variables=(),
            kept_workspace_bytes=KEPT_WORKSPACE_BYTES if compile == "never" else 0,
            device=device,
        )
        super().__init__(self.session, outputs, packing, _draw_seed if is_random else None)
        self.outputs = outputs or tuple(info[0] for info in self.session.outputs())
        self.differentiable = differentiable or [True] * len(self.outputs)
        self._gradients: dict[tuple[tuple[int, ...], tuple[int, ...]], Program] = {}

    def tape(
        self, inputs: Sequence[Any], outputs: Sequence[Tensor], seed: int | None = None
    ) -> None:
        """Note that a run with `seed` made `outputs`, which are new, from `inputs`."""
        if not autograd.grad_mode.get():
            return
        node = None
        for index, output in enumerate(outputs):
            if self.differentiable[index] and is_float(output._value.dtype):
                node = node or autograd.Node(self, inputs, seed)
                output._edge = node, index
                output._requires_grad = True

    def gradient(self, outputs: tuple[int, ...], inputs: tuple[int, ...]) -> Program:
        """The program from all inputs, and the gradients of `outputs`, to those of `inputs`."""
        if (outputs, inputs) not in self._gradients:
            builder, ports = Builder.extending(self.model), self.session.inputs()
            ys = [builder.info(self.outputs[i]) for i in outputs]
            dys = [builder.input(None, y.dtype or ports[inputs[0]][1], y.shape) for y in ys]
            operands = *(y.name for y in ys), *dys, *(ports[i][0] for i in inputs)
            dxs = builder.node(
                "Gradient", *operands, outputs=len(inputs), domain="ai.tensmith", count=len(ys)
            )
            program = Program(
                builder.finish(), None, self.is_random, self.compile, dxs, device=self.device
            )
            self._gradients[outputs, inputs] = program
        return self._gradients[outputs, inputs]


def trace(call: Callable[[Callable[[Any], Tensor]], Any]) -> Program:
    """The program of an operation. `call` runs its body, given what makes an argument an input."""
    recording = Recording(Builder(LATEST_OPSET))
    builder = recording.builder

    def declare(value: Any) -> Tensor:
        array = value._elements() if is_tensor(value) else np.asarray(value)
        name = builder.input(None, array.dtype, array.shape)
        return recording.number(name) if isinstance(value, int | float) else recording.tensor(name)

    with recording, autograd.set_grad_enabled(True):
        result = call(declare)
    results = [result] if is_tensor(result) else result
    for tensor in results:
        builder.output(builder.node("Identity", recording.name_of(tensor)))
    return Program(
        builder.finish(),
        [tensor._requires_grad for tensor in results],
        recording.is_random,
        compile="never",  # One operation has too little to fuse.
        packing=None if is_tensor(result) else type(result),
    )
