"""Losses. `reduction` is "mean", "sum" or "none". 16-bit floats are worked on in float32."""

from typing import Any

from tensmith._convert import is_float
from tensmith.recording import Recording
from tensmith.tensor import Tensor, apply, clip, log, log_softmax, moveaxis, sigmoid, where
from tensmith.tensor.elementwise import as_float, cast, promote, widened
from tensmith.tensor.operation import axis_of, choice, operation, require
from tensmith.tensor.shapes import reshape_exactly
from tensmith.tensor.types import INT64


def _reduced(losses: Tensor, reduction: str, like: Tensor, count: Tensor | None = None) -> Tensor:
    """The mean divides by `count`, if there is one."""
    choice("reduction", reduction, ["mean", "sum", "none"])
    if reduction == "mean":
        losses = losses.mean() if count is None else losses.sum() / count
    return cast(losses.sum() if reduction == "sum" else losses, as_float(like).dtype)


def _paired(input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the type to work in. A [n, 1] against a [n] would broadcast into nonsense."""
    pairs = zip(reversed(input.static_shape), reversed(label.static_shape), strict=False)
    fits = label.ndim <= input.ndim and all(b in (a, 1) or a is None for a, b in pairs if b)
    fits &= not (
        0 < label.ndim < input.ndim and input.static_shape[-1] == 1 != label.static_shape[-1]
    )
    found, own = list(label.static_shape), list(input.static_shape)
    require(fits, f"the label has shape {found}, which does not fit the input's {own}")
    return widened(input), cast(label, widened(input).dtype)


# ---- Regression ----


@operation("input", "label")
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    x, y = _paired(input, label)
    return _reduced((x - y).square(), reduction, input)


@operation("input", "label")
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    x, y = _paired(input, label)
    return _reduced(abs(x - y), reduction, input)


def _huber(input: Tensor, label: Tensor, delta: float) -> Tensor:
    require(delta > 0, f"the threshold is {delta}; it must be positive")
    x, y = _paired(input, label)
    distance = abs(x - y)
    return where(distance <= delta, 0.5 * (x - y).square(), delta * (distance - 0.5 * delta))


@operation("input", "label")
def huber_loss(input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and of slope `delta` from there."""
    return _reduced(_huber(input, label, delta), reduction, input)


@operation("input", "label")
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """Quadratic up to `beta`, and of slope 1 from there."""
    if beta == 0:
        return l1_loss(input, label, reduction)
    return _reduced(_huber(input, label, beta) / beta, reduction, input)


# ---- Classes ----


def _checked_when_run(label: Tensor, log_chances: Tensor) -> Tensor:
    """Flattening hides a wrong shape of the right size. Joining it to no classes shows one."""
    nothing = cast(log_chances.detach()[..., :0], INT64)
    joined = apply("Concat", label.unsqueeze(-1), nothing, axis=-1, name="label shape")
    recording: Recording = joined._value.recording
    name = recording.name_of(joined)
    recording.builder.declare(name, INT64, [None] * log_chances.ndim)
    return recording.tensor(name)[..., 0]


def _picked(log_chances: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    """Each sample's loss, for classes on the last axis. The rule checks the labels' range."""
    require(not is_float(label.dtype), f"the labels are {label.dtype}, but classes are integers")
    samples = log_chances.static_shape[:-1]
    pairs = zip(samples, label.static_shape, strict=False)
    require(
        label.ndim == len(samples) and all(a == b or None in (a, b) for a, b in pairs),
        f"the labels have shape {list(label.static_shape)}, but the samples have {list(samples)}",
    )
    rows = log_chances.flatten(0, -2) if log_chances.ndim > 1 else log_chances.unsqueeze(0)
    label = cast(label, INT64)
    if label.ndim > 1 and None in (*samples, *label.static_shape):
        label = _checked_when_run(label, log_chances)
    operands = rows, label.flatten(), weight
    losses = apply(
        "NegativeLogLikelihoodLoss",
        *operands,
        ignore_index=ignore_index,
        reduction="none",
        name="label",
    )
    return losses if label.ndim == 1 else reshape_exactly(losses, log_chances.shape[:-1])


def _class_loss(
    log_chances: Tensor, label: Tensor, weight: Any, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each sample's loss, and the total weight of the samples that count."""
    losses = _picked(log_chances, label, weight, ignore_index)
    counts = label != ignore_index
    if smoothing:
        spread = -(log_chances if weight is None else log_chances * weight).mean(-1)
        losses = (1 - smoothing) * losses + smoothing * where(counts, spread, 0)
    shares = 1 if weight is None else weight[clip(cast(label, INT64), 0, weight.size - 1)]
    return losses, cast(where(counts, shares, 0), losses.dtype).sum()


def _classes_last(x: Tensor, axis: int) -> Tensor:
    return x if axis == x.ndim - 1 else moveaxis(x, axis, -1)


@operation("input", "label", "weight")
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    axis: int = -1,
    label_smoothing: float = 0.0,
    from_logits: bool = True,
) -> Tensor:
    """The cross-entropy of softmax(input), whose classes lie along `axis`.

    Args:
        label: Each sample's class, with or without an axis of extent 1 in the place of `axis`; a
            class that is out of range is an error. Or floats, with a chance for each class.
        weight: For each class. The mean over classes given as integers is weighted by it.
        ignore_index: A label whose samples do not count.
        label_smoothing: The share of each label that is spread evenly over all classes.
        from_logits: False if `input` holds chances already.
    """
    require(input.ndim, "the input needs an axis of classes")
    require(
        0 <= label_smoothing <= 1, f"label_smoothing is {label_smoothing}; it must be in [0, 1]"
    )
    axis = axis_of(axis, input.ndim)
    x = _classes_last(widened(input), axis)
    log_chances = log_softmax(x) if from_logits else log(x)
    weight = None if weight is None else cast(weight, x.dtype)
    count = None
    if is_float(label.dtype) and label.ndim == input.ndim:
        is_column = label.static_shape[axis] == 1 != input.static_shape[axis]
        require(not is_column, f"the labels are {label.dtype}, but classes are integers")
        shares = _classes_last(_paired(input, label)[1], axis)
        if label_smoothing:
            shares = shares * (1 - label_smoothing) + label_smoothing / x.shape[-1]
        shares = shares if weight is None else shares * weight
        # A class that has no chance adds nothing, even where its logit is -inf.
        losses = -(shares * where((shares == 0) & log_chances.isinf(), 0, log_chances)).sum(-1)
    else:
        label = label.squeeze(axis) if label.ndim == input.ndim else label
        losses, count = _class_loss(log_chances, label, weight, ignore_index, label_smoothing)
    return _reduced(losses, reduction, input, count)


@operation("input", "label", "weight")
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """As cross_entropy(), for the logarithms of chances, whose classes lie along axis 1."""
    require(input.ndim, "the input needs an axis of classes")
    x = _classes_last(widened(input), min(input.ndim - 1, 1))
    label = label.squeeze(1) if label.ndim == input.ndim > 1 else label
    weight = None if weight is None else cast(weight, x.dtype)
    losses, count = _class_loss(x, label, weight, ignore_index, 0)
    return _reduced(losses, reduction, input, count)


# ---- Chances ----


def _floored_log(x: Tensor) -> Tensor:
    """At least -100, and with a finite gradient at 0."""
    return clip(where(x == 0, -100, log(where(x == 0, 1, x))), min=-100)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * cast(weight, losses.dtype)


@operation("input", "label", "weight")
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """For chances. Logarithms are at least -100, so a certain mistake has a finite loss."""
    x, y = _paired(input, label)
    losses = -(y * _floored_log(x) + (1 - y) * _floored_log(1 - x))
    return _reduced(_weighted(losses, weight), reduction, input)


@operation("logit", "label", "weight", "pos_weight")
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """For sigmoid(logit). `pos_weight` scales the part for labels of 1."""
    x, y = _paired(logit, label)
    positive = _weighted(y * apply("Softplus", -x), pos_weight)
    return _reduced(_weighted(positive + (1 - y) * apply("Softplus", x), weight), reduction, logit)


@operation("logit", "label", "normalizer")
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:
    x, y = _paired(logit, label)
    missed = y * sigmoid(-x) + (1 - y) * sigmoid(x)
    losses = binary_cross_entropy_with_logits(x, y, reduction="none") * missed**gamma
    losses *= alpha * y + (1 - alpha) * (1 - y)
    return _reduced(losses if normalizer is None else losses / normalizer, reduction, logit)


@operation("input", "label")
def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """label * (log(label) - input), where `input` holds logarithms of chances.

    The divergence proper is the reduction "batchmean": the sum over the first extent.
    """
    x, y = _paired(input, label)
    if log_target:
        losses = y.exp() * (y - x)
    else:
        losses = y * (log(where(y == 0, 1, y)) - where((y == 0) & x.isinf(), 0, x))
    if reduction == "batchmean":
        return _reduced(losses / (losses.shape[0] if losses.ndim else 1), "sum", input)
    return _reduced(losses, reduction, input)


@operation("input", "other", "label")
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """A label of 1 wants `input` above `other`, and -1 below."""
    x, y = map(widened, promote(input, other))
    lead, sign = _paired(x - y, label)
    return _reduced(clip(margin - sign * lead, min=0), reduction, input)
