"""Grows a graph by random steps. The steps that make stages, constants and bodies are here too."""

import contextlib

import numpy as np

from . import arithmetic, movement
from .builder import BOOL
from .estimates import Rejected, discontinuous, exactly, moved, require

MOST_NESTING = 2


def choose_steps(rng):
    """Most graphs use only a few kinds of step, so that rare sequences of those come up often."""
    share = rng.choice([0.1, 0.25, 0.5, 1])
    steps = {step: weight for step, weight in STEPS.items() if rng.random() < share}
    return {arithmetic.binary: 2} | steps


def grow(builder, count):
    steps, weights = list(builder.steps), np.array(list(builder.steps.values()))
    for _ in range(10 * count):
        step = steps[builder.rng.choice(len(steps), p=weights / weights.sum())]
        with contextlib.suppress(Rejected):
            builder.values.append(step(builder))
            count -= 1
        if count == 0:
            return


def conform(builder, x, like):
    """A new value with the type and shape of `like`, which depends on `x` if it can."""
    with contextlib.suppress(Rejected):
        like = arithmetic.blend(builder, x, like)
    return builder.apply("Identity", [like], lambda x: x)


def constant(builder):
    """An initializer, so that the next steps make a constant subgraph."""
    like = builder.pick()
    return builder.given(builder.random_data(like.shape, like.dtype))


def non_zero(builder):
    """A shape that is known only at run time, and a value from before it that is needed after."""
    require(builder.depth == 0)
    x = builder.pick(movement.has_axes)
    found = builder.apply("NonZero", [x], lambda x: discontinuous(lambda d: np.argwhere(d).T, x))
    if builder.chance(0.3):
        return found

    def rule(x, points):
        return moved(lambda data: data[tuple(points.data.T)], x)

    return builder.apply("GatherND", [x, movement.transpose(builder, found, [1, 0])], rule)


def if_else(builder):
    require(builder.depth < MOST_NESTING)
    condition, like = movement.partner(builder, (), BOOL), builder.pick()
    shapes_may_differ = builder.depth == 0 and builder.chance(0.3)
    arms = []
    for body in (builder.body(), builder.body()):
        grow(body, body.between(1, 3))
        result = body.values[-1]
        result = movement.cast(body, result, like.dtype) if shapes_may_differ else result
        arms.append((body, conform(body, result, result if shapes_may_differ else like)))
    captures = [x for body, result in arms for x in body.captures()]

    def rule(condition, *captured):
        body, result = arms[0 if condition.data else 1]
        return body.replay(zip(captures, captured, strict=True), [result])[0]

    then_branch, else_branch = (body.subgraph(builder, [], [result]) for body, result in arms)
    return builder.apply(
        "If", [condition], rule, captures=captures, then_branch=then_branch, else_branch=else_branch
    )


def loop(builder):
    """Its states may swap places or stay as they are. It may end early, and stack a value."""
    require(builder.depth < MOST_NESTING)
    first, body = builder.pick(), builder.body()
    firsts = [first, *builder.choose([[], [first], [builder.pick()]])]
    turn, _, *states = parameters = [
        body.name(x) for x in (exactly(np.int64(0)), exactly(True), *firsts)
    ]
    body.values += [turn, *states]
    grow(body, body.between(1, 4))
    stop = body.integers(body.choose([1, 9]))
    results = [body.apply("Less", [turn, stop], arithmetic.stepped(np.less))]
    results += [conform(body, body.choose([body.pick(), *states]), state) for state in states]
    count, is_input = builder.between(0, 3), builder.chance(0.5)
    if count and builder.depth == 0 and builder.chance(0.3):
        results.append(body.apply("Identity", [body.pick()], lambda x: x))
    captures = body.captures(parameters)

    def rule(count, going, *rest):
        current, captured, stacked = rest[: len(states)], rest[len(states) :], []
        for number in range(count.data):
            given = [exactly(np.int64(number)), going, *current, *captured]
            going, *rest = body.replay(zip(parameters + captures, given, strict=True), results)
            current, stacked = rest[: len(states)], stacked + rest[len(states) :]
            if not going.data:
                break
        return [*current, moved(lambda *data: np.stack(data), *stacked)] if stacked else current

    operands = [builder.given(count, np.int64, is_input=is_input), builder.given(True), *firsts]
    graph = body.subgraph(builder, parameters, results)
    *others, last = builder.add_node("Loop", operands, rule, captures=captures, body=graph)
    builder.values += others
    return last


# How often each step is tried.
STEPS = {
    arithmetic.unary: 10,
    arithmetic.binary: 16,
    arithmetic.long_chain: 0.2,
    arithmetic.by_scalar: 3,
    arithmetic.any_cast: 4,
    arithmetic.where: 3,
    arithmetic.reduce: 5,
    arithmetic.against_reduction: 5,
    arithmetic.arg_max: 1,
    arithmetic.cumulative_sum: 1,
    arithmetic.softmax: 2,
    arithmetic.layer_normalization: 2,
    arithmetic.matmul: 6,
    arithmetic.attention: 2,
    arithmetic.convolution: 6,
    arithmetic.pool: 2,
    movement.any_reshape: 7,
    movement.any_transpose: 7,
    movement.any_slice: 5,
    movement.any_expand: 3,
    movement.tile: 1,
    movement.pad: 3,
    movement.concat: 4,
    movement.gather: 4,
    movement.scatter: 3,
    movement.triangle: 1,
    constant: 2,
    non_zero: 1,
    if_else: 1,
    loop: 1,
}
