"""Grows a graph by random steps. The steps that make stages, constants and bodies are here too."""

import contextlib

import numpy as np

from . import arithmetic, movement
from .builder import BOOL
from .estimates import Rejected, discontinuous, exactly, moved, require

MOST_NESTING = 2


def grow(builder, count):
    steps, weights = list(STEPS), np.array(list(STEPS.values()))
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
    captures = [x for body, result in arms for x in body.captures(result)]

    def rule(condition, *captured):
        body, result = arms[0 if condition.data else 1]
        return body.replay(zip(captures, captured, strict=True), result)

    then_branch, else_branch = (body.subgraph(builder, [], [result]) for body, result in arms)
    return builder.apply(
        "If", [condition], rule, captures=captures, then_branch=then_branch, else_branch=else_branch
    )


def loop(builder):
    require(builder.depth < MOST_NESTING)
    first, body = builder.pick(), builder.body()
    turn, going, state = map(body.name, (exactly(np.int64(0)), exactly(True), first))
    body.values += [turn, state]
    grow(body, body.between(1, 4))
    result = conform(body, body.values[-1], state)
    still_going = body.apply("Identity", [going], lambda x: x)
    captures = [x for x in body.captures(result) if x not in (turn, going, state)]

    def rule(turns, condition, current, *captured):
        known = dict(zip(captures, captured, strict=True)) | {going: condition}
        for number in range(turns.data):
            current = body.replay(known | {turn: exactly(np.int64(number)), state: current}, result)
        return current

    turns = builder.given(builder.between(0, 3), np.int64, is_input=builder.chance(0.5))
    graph = body.subgraph(builder, [turn, going, state], [still_going, result])
    operands = [turns, builder.given(True), first]
    return builder.apply("Loop", operands, rule, captures=captures, body=graph)


# How often each step is tried.
STEPS = {
    arithmetic.unary: 10,
    arithmetic.binary: 16,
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
