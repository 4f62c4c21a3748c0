"""Adds the backward pass, the accumulators and the weight update to a program."""

from collections.abc import Sequence

import numpy as np

from tensmith._convert import is_float
from tensmith.compat.popart import _names as names
from tensmith.compat.popart._enums import GradientTensorTrackingMethod, ReductionType
from tensmith.compat.popart._errors import popart_exception, require
from tensmith.compat.popart._graph import Value, ancestors, total
from tensmith.compat.popart._optimizers import LOSS_SCALING, Optimizer
from tensmith.compat.popart._program import Program
from tensmith.compat.popart._scope import Scope
from tensmith.compat.popart._updates import updates_for

FINAL_LOSS_SCALE = "finalLossScale"

_LARGEST_HALF = 65504


class Training:
    def __init__(self, program: Program, loss: str, optimizer: Optimizer) -> None:
        self.program, self.loss, self.optimizer = program, loss, optimizer
        self.updates = updates_for(program, optimizer)
        self._scaler = (
            _LossScaler(self) if program.options.automaticLossScalingSettings.enabled else None
        )

        first = program.replicas[0]
        self.reached = self._reach(first)  # What the first replica's gradient reaches.
        self.trained = [name for name in program.weights if first.find(name) in self.reached]
        for name in self.trained:
            require(
                first.find(name) not in first.translation.stores,
                f"Weight '{name}' has a gradient, but the model also overwrites it",
            )
        anchors = program.data_flow.anchors()
        anchored = [a.removeprefix(names.GRADIENT) for a in anchors if a.startswith(names.GRADIENT)]
        tracked = self._scaler.tracked() if self._scaler else []
        self.wanted = [
            name
            for name in dict.fromkeys([*self.trained, *anchored, *tracked])
            if self.has_gradient(name)
        ]
        for scope, tensors in zip(program.replicas, program.tensors, strict=True):
            self._differentiate(scope, tensors)
        if self._scaler:
            self._scaler.watch(
                [t[names.GRADIENT + name] for t in program.tensors for name in tracked]
            )
        self.updates.apply({name: self._combine(name) for name in self.trained})

    def has_gradient(self, name: str) -> bool:
        return self.program.replicas[0].values.get(name) in self.reached

    def _reach(self, scope: Scope) -> set[Value]:
        loss = scope.values.get(self.loss)
        if loss is None:
            raise popart_exception(
                f"Could not find loss tensor '{self.loss}' in main graph tensors"
            )
        require(loss.size == 1, f"Loss tensor, '{self.loss}', must be a scalar tensor")
        require(is_float(loss.dtype), f"The loss '{self.loss}' is {loss.info}, and not a float")
        reached = ancestors([loss], differentiable=True)
        for value, reason in scope.translation.forward_only.items():
            require(value not in reached, reason)
        return reached

    def _differentiate(self, scope: Scope, tensors: dict[str, Value]) -> None:
        loss, reached = scope.find(self.loss), self._reach(scope)
        printed = [
            (title, x) for title, x, wanted in scope.translation.prints if wanted and x in reached
        ]
        xs = list(dict.fromkeys([*map(scope.find, self.wanted), *(x for _, x in printed)]))
        scale = self.updates.loss_scale.to(loss.dtype)
        tensors[names.LOSS_SCALING + scale.info.data_type()] = scale
        if not xs:
            return
        seed = scale.reshape(*loss.shape)
        results = self.program.graph.add(
            "ai.tensmith:Gradient", [loss, seed, *xs], {}, [None] * len(xs)
        )
        gradients = dict(zip(xs, results, strict=True))
        tensors |= {names.GRADIENT + name: gradients[scope.find(name)] for name in self.wanted}
        self.program.prints += [(f"{title}_gradient", gradients[x]) for title, x in printed[::-1]]

    def accumulate(self, value: Value) -> Value:
        """Its sum over the iteration's micro-batches so far."""
        program = self.program
        if program.accumulations == 1:
            return value
        program.accumulators.append(accumulator := program.zeros_like(value))
        program.batch_writes[accumulator] = running = accumulator + value
        return running

    def _combine(self, name: str) -> Value:
        """A weight's gradient over all micro-batches and replicas. Sums are never of 16 bits."""
        program, sums = self.program, []
        for tensors in program.tensors:
            gradient = tensors[names.GRADIENT + name]
            sums.append(self.accumulate(gradient.widen()))
            if program.options.enableGradientAccumulation:
                tensors[names.ACCUM + name] = sums[-1].to(
                    self.optimizer._types[0] or gradient.dtype
                )
        reduction = program.options.accumulationAndReplicationReductionType
        require(
            reduction in (ReductionType.Sum, ReductionType.Mean),
            "accumulationAndReplicationReductionType must be Sum or Mean",
        )
        count = program.accumulations * program.replica_count
        return total(sums) / count if reduction == ReductionType.Mean else total(sums)


class _LossScaler:
    """Automatic loss scaling. After each period of iterations, the scale is halved if too many of
    the tracked gradients came near the top of FLOAT16's range, and is otherwise doubled."""

    def __init__(self, training: Training) -> None:
        self._training, self._program = training, training.program
        self._settings = settings = training.program.options.automaticLossScalingSettings
        require(
            not training.optimizer._settings[LOSS_SCALING].is_const,
            "Automatic loss scaling needs an optimizer whose lossScaling is not const",
        )
        require(0 <= settings.binEdgeLocation <= 1, "binEdgeLocation must be from 0 to 1")
        require(
            0 <= settings.thresholdUpperCountProportion <= 1,
            "thresholdUpperCountProportion must be from 0 to 1",
        )
        require(settings.updatePeriod > 0, "updatePeriod must be at least 1")
        self._factor = self._program.add_cell(np.ones((), np.float32))
        self._scale = training.updates.loss_scale = training.updates.loss_scale * self._factor
        self._program.publish(FINAL_LOSS_SCALE, self._scale)

    def tracked(self) -> list[str]:
        scope, method = self._program.replicas[0], self._settings.gradientTensorTrackingMethod
        if method == GradientTensorTrackingMethod.GradientsOfUserSpecifiedTensors:
            ids = list(self._settings.toTrackTensors or [])
            for name in ids:
                require(
                    self._training.has_gradient(name), f"Cannot track '{name}': it has no gradient"
                )
        else:
            ids = list(scope.values)
            if method == GradientTensorTrackingMethod.ConvAndMatmulGradients:
                products = [n for n in scope.nodes if n.operator in ("Conv", "Gemm", "MatMul")]
                ids = [name for node in products for name in node.proto.input[:2]]
            ids = [name for name in dict.fromkeys(ids) if self._training.has_gradient(name)]
            ids = [name for name in ids if scope.find(name).dtype == np.float16]
        require(
            ids, "No tracked tensors were found: automatic loss scaling watches FLOAT16 gradients"
        )
        return ids

    def watch(self, gradients: Sequence[Value]) -> None:
        program, settings = self._program, self._settings
        edge = settings.binEdgeLocation * _LARGEST_HALF
        counts = [(~(x.widen().apply("Abs") < edge)).to(np.int64).reduce("Sum") for x in gradients]
        large = self._training.accumulate(total(counts)).to(np.float64)
        seen = sum(gradient.size for gradient in gradients) * program.accumulations
        is_safe = large <= settings.thresholdUpperCountProportion * seen
        # The scale seeds the backward pass, so it has to fit FLOAT16 itself.
        doubled = (self._factor * 2).where(self._scale * 2 <= _LARGEST_HALF, self._factor)
        iterations = program.add_cell(np.zeros((), np.int64))
        program.iteration_writes[iterations] = count = iterations + 1
        is_due = count.apply("Mod", settings.updatePeriod).equals(0)
        moved = doubled.where(is_safe, self._factor / 2)
        program.iteration_writes[self._factor] = moved.where(is_due, self._factor)
