"""The schedules, and the optimizers against torch.optim's manual and the Lamb paper."""

import math

import ml_dtypes
import numpy as np
import pytest

import tensmith
from tensmith import Builder, Tensor, Trainer, optim
from tensmith.optim import lr_scheduler

RANDOM = np.random.default_rng(0)
START = RANDOM.normal(size=(3, 37))
GRADIENTS = RANDOM.normal(size=(6, 3, 37)) * np.reshape([1, 3, 0.1, 0.01, 1, 2], (6, 1, 1))


def sgd(w, g, s, t, lr=1e-3, momentum=0, dampening=0, nesterov=False):
    s["v"] = g if t == 1 else momentum * s["v"] + (1 - dampening) * g
    return w - lr * (g + momentum * s["v"] if nesterov else s["v"])


def adam_direction(g, s, t, betas=(0.9, 0.999), eps=1e-8, amsgrad=False, bias_correction=True):
    s["m"] = betas[0] * s["m"] + (1 - betas[0]) * g
    s["v"] = betas[1] * s["v"] + (1 - betas[1]) * g**2
    s["peak"] = np.maximum(s["peak"], s["v"])
    first, second = (1 - beta**t if bias_correction else 1 for beta in betas)
    return s["m"] / first / (np.sqrt(s["peak" if amsgrad else "v"] / second) + eps)


def adam(w, g, s, t, lr=1e-3, **more):
    return w - lr * adam_direction(g, s, t, **more)


def adamw(w, g, s, t, lr=1e-3, weight_decay=0.01, **more):
    return w * (1 - lr * weight_decay) - lr * adam_direction(g, s, t, **more)


def lamb(w, g, s, t, lr=1e-3, weight_decay=0.01, max_weight_norm=math.inf, **more):
    u = adam_direction(g, s, t, eps=1e-6, **more) + weight_decay * w
    return w - lr * min(np.linalg.norm(w), max_weight_norm) / np.linalg.norm(u) * u


def adamax(w, g, s, t, lr=2e-3, eps=1e-8):
    s["m"] = 0.9 * s["m"] + 0.1 * g
    s["v"] = np.maximum(0.999 * s["v"], abs(g) + eps)
    return w - lr / (1 - 0.9**t) * s["m"] / s["v"]


def adagrad(w, g, s, t, lr=1e-2, lr_decay=0, initial_accumulator_value=0):
    s["v"] = s["v"] + g**2
    return w - lr / (1 + (t - 1) * lr_decay) * g / (
        np.sqrt(s["v"] + initial_accumulator_value) + 1e-10
    )


def rmsprop(w, g, s, t, lr=1e-2, alpha=0.99, momentum=0, centered=False):
    s["v"] = alpha * s["v"] + (1 - alpha) * g**2
    s["m"] = alpha * s["m"] + (1 - alpha) * g
    s["peak"] = momentum * s["peak"] + g / (np.sqrt(s["v"] - centered * s["m"] ** 2) + 1e-8)
    return w - lr * s["peak"]


def adadelta(w, g, s, t, lr=1, rho=0.9):
    s["v"] = rho * s["v"] + (1 - rho) * g**2
    delta = np.sqrt(s["m"] + 1e-6) / np.sqrt(s["v"] + 1e-6) * g
    s["m"] = rho * s["m"] + (1 - rho) * delta**2
    return w - lr * delta


FORMULAS = {
    optim.SGD: sgd, optim.Adam: adam, optim.AdamW: adamw, optim.Lamb: lamb, optim.Adamax: adamax,
    optim.Adagrad: adagrad, optim.RMSprop: rmsprop, optim.Adadelta: adadelta,
}  # fmt: skip
CASES = [
    *((kind, {}) for kind in FORMULAS),
    *((kind, {"lr": 0.1, "weight_decay": 0.3, "maximize": True}) for kind in FORMULAS),
    (optim.SGD, {"lr": 0.1, "momentum": 0.9, "dampening": 0.2}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    (optim.Adam, {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.1, "amsgrad": True}),
    (optim.AdamW, {"lr": 0.1, "betas": (0.5, 0.6), "amsgrad": True}),
    (optim.Lamb, {"lr": 0.1, "max_weight_norm": 2, "bias_correction": False}),
    (optim.Adamax, {"lr": 0.1, "eps": 0.5}),
    (optim.Adagrad, {"lr": 0.1, "lr_decay": 0.5, "initial_accumulator_value": 2}),
    (optim.RMSprop, {"alpha": 0.8, "momentum": 0.5, "centered": True}),
    (optim.Adadelta, {"rho": 0.5}),
]


def by_formula(kind, settings):
    settings = dict(settings)
    sign = -1 if settings.pop("maximize", False) else 1
    decay = 0 if kind in (optim.AdamW, optim.Lamb) else settings.pop("weight_decay", 0)
    w, state = START, {"m": 0, "v": 0, "peak": 0}
    for t, g in enumerate(GRADIENTS, 1):
        w = FORMULAS[kind](w, sign * g + decay * w, state, t, **settings)
    return w


def linear_model(dtype):
    """Its loss has the input "g" as its gradient."""
    builder = Builder()
    product = builder.node(
        "Mul", builder.input("g", dtype, START.shape), builder.initializer(START.astype(dtype), "w")
    )
    builder.output(builder.node("ReduceSum", product, keepdims=0, outputs="loss"))
    return builder.finish()


def by_trainer(kind, settings, dtype):
    trainer = Trainer(linear_model(dtype), "loss", kind(**settings), compile="never", loss_scale=8)
    for g in GRADIENTS:
        trainer.step({"g": g.astype(dtype)})
    return trainer.weights["w"]


def by_hand(kind, settings, dtype):
    w = Tensor(START.astype(dtype))
    w.stop_gradient = False
    optimizer = kind([w], **settings)
    for g in GRADIENTS:
        w.grad = Tensor(g.astype(dtype))
        optimizer.step()
        optimizer.zero_grad()
        optimizer.step()  # With no gradient, it neither moves nor counts.
    return w.numpy()


@pytest.mark.parametrize("train", [by_trainer, by_hand])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
@pytest.mark.parametrize(
    ("kind", "settings"), CASES, ids=lambda x: getattr(x, "__name__", None) or "-".join(x)
)
def test_update_follows_its_formula(kind, settings, dtype, tolerance, train):
    actual = train(kind, settings, dtype)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, by_formula(kind, settings), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_steps_too_small_for_a_narrow_parameter_add_up(dtype):
    w = Tensor(np.ones(3, dtype))
    optimizer = optim.SGD([w], lr=2**-13)
    w.grad = Tensor(np.ones(3, dtype))
    for _ in range(64):
        optimizer.step()
    np.testing.assert_array_equal(w.numpy(), np.full(3, 1 - 2**-7, dtype), strict=True)
    w.set_value(np.zeros(3, dtype))
    optimizer.step()
    np.testing.assert_array_equal(w.numpy(), np.full(3, -(2**-13), dtype))


def test_layer_learns_by_backward_and_resumes_from_a_state_dict():
    x = Tensor(RANDOM.normal(size=(32, 4)).astype(np.float32))
    target = Tensor(x.numpy()[:, :1] * 2 + 1)
    layer = tensmith.nn.Linear(4, 1)
    optimizer = optim.Adam(layer.parameters(), lr=0.1)

    def learn(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            loss = ((layer(x) - target) ** 2).mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    learn(50)
    weights, saved = [p.numpy() for p in layer.parameters()], optimizer.state_dict()
    last = learn(100)
    assert last < 1e-3
    for parameter, value in zip(layer.parameters(), weights, strict=True):
        parameter.set_value(value)
    optimizer = optim.Adam(layer.parameters())
    optimizer.load_state_dict(saved)
    assert learn(100) == last


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(lr=-1), "learning_rate is -1; it must be at least 0"),
        (lambda: optim.SGD(lr=math.nan), "learning_rate is nan"),
        (lambda: optim.SGD(0.1), "give a learning rate as lr="),
        (lambda: optim.SGD([]), "empty list"),
        (lambda: optim.SGD(nesterov=True), "needs a momentum"),
        (lambda: optim.Adam(betas=(0.9, 1)), "beta2 is 1; it must be at least 0 and below 1"),
        (lambda: optim.Adam([{"params": ["w"], "momentum": 1}]), "no setting 'momentum'"),
        (lambda: optim.Adam([np.ones(2)]), "must be a Tensor or a name"),
        (lambda: optim.Adam().step(), "not given Tensors"),
    ],
)
def test_bad_setting_is_refused(make, message):
    with pytest.raises(tensmith.ArgumentError, match=message):
        make()


def warm_then_cosine(optimizer):
    phases = [
        lr_scheduler.LinearLR(optimizer, 0.5, 1, 2),
        lr_scheduler.CosineAnnealingLR(optimizer, 3),
    ]
    return lr_scheduler.SequentialLR(optimizer, phases, [2])


SCHEDULES = {
    "lambda": (lambda o: lr_scheduler.LambdaLR(o, lambda n: n), [0, 1, 2, 3]),
    "step": (lambda o: lr_scheduler.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    "multi_step": (lambda o: lr_scheduler.MultiStepLR(o, [1, 3]), [1, 0.1, 0.1, 0.01, 0.01]),
    "exponential": (lambda o: lr_scheduler.ExponentialLR(o, 0.5), [1, 0.5, 0.25]),
    "constant": (lambda o: lr_scheduler.ConstantLR(o, 0.5, 2), [0.5, 0.5, 1]),
    "linear": (lambda o: lr_scheduler.LinearLR(o, 0.2, 1, 2), [0.2, 0.6, 1, 1]),
    "polynomial": (lambda o: lr_scheduler.PolynomialLR(o, 2, 2), [1, 0.25, 0, 0]),
    "cosine": (lambda o: lr_scheduler.CosineAnnealingLR(o, 3, 0.2), [1, 0.8, 0.4, 0.2]),
    "restarts": (
        lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 1, 3),
        [1, 1, 0.75, 0.25, 1],
    ),
    "one_cycle": (
        lambda o: lr_scheduler.OneCycleLR(o, 4, 5, pct_start=0.6, div_factor=2, final_div_factor=2),
        [2, 3, 4, 2.5, 1],
    ),
    "sequential": (warm_then_cosine, [0.5, 0.75, 1, 0.75, 0.25, 0]),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_sets_the_rate_of_each_update(name):
    make, rates = SCHEDULES[name]
    optimizer = optim.Adam(lr=1)
    trainer = Trainer(
        linear_model(np.float64), "loss", optimizer, scheduler=make(optimizer), compile="never"
    )
    history = trainer.fit([{"g": np.ones_like(START)}] * len(rates), progress=False)
    np.testing.assert_allclose(history.learning_rates, rates, atol=1e-12)
    if name != "one_cycle":  # With steady betas, Adam's step down a steady slope is its rate.
        np.testing.assert_allclose(START - trainer.weights["w"], sum(rates), rtol=1e-7)
    assert trainer.statistics.plans_built == 1


def test_plateau_reduces_the_rate_after_its_patience():
    optimizer = optim.SGD(lr=1)
    plateau = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, min_lr=0.3)
    rates = []
    for metric in [3, 2, 2, 2, 1, 1, 1]:
        plateau.step(metric)
        rates.append(optimizer.lr)
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.3]


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_plateau_sees_progress_after_an_infinite_first_metric(mode, sign):
    optimizer = optim.SGD(lr=1)
    plateau = lr_scheduler.ReduceLROnPlateau(optimizer, mode, patience=1)
    for metric in [math.inf, 5, 4, 3, 2]:
        plateau.step(sign * metric)
    assert optimizer.lr == 1


def test_one_cycle_moves_the_momentum_as_a_phase_too():
    optimizer = optim.SGD(lr=1, momentum=0.5)
    phases = [lr_scheduler.ConstantLR(optimizer), lr_scheduler.OneCycleLR(optimizer, 1, 10)]
    schedule, momenta = lr_scheduler.SequentialLR(optimizer, phases, [2]), []
    for _ in range(4):
        schedule.step()
        momenta.append(optimizer.param_groups[0]["momentum"])
    np.testing.assert_allclose(momenta, [0.95, 0.95, 0.9, 0.85])
    with pytest.raises(tensmith.ArgumentError, match="needs a metric"):
        lr_scheduler.SequentialLR(optimizer, [lr_scheduler.ReduceLROnPlateau(optimizer)], [])


def test_schedule_that_is_made_after_the_optimizer_is_loaded_resumes_at_its_rate():
    old, new = optim.SGD(lr=1), optim.SGD(lr=1)
    schedule = lr_scheduler.ExponentialLR(old, 0.5)
    schedule.step()
    new.load_state_dict(old.state_dict())
    lr_scheduler.ExponentialLR(new, 0.5).load_state_dict(schedule.state_dict())
    assert new.lr == 0.5
