"""Array programs as scientists write them, each with arguments of about a million elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray
N = 1 << 20


def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = np.radians(lat1), np.radians(lon1), np.radians(lat2), np.radians(lon2)
    a = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6371.0 * np.arcsin(np.sqrt(a))


def normal_cdf(d):
    k = 1 / (1 + 0.2316419 * np.abs(d))
    series = k * (
        0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429)))
    )
    tail = np.exp(-0.5 * d * d) / math.sqrt(2 * math.pi) * series
    return np.where(d > 0, 1 - tail, tail)


def black_scholes(price, strike, years, rate=0.02, volatility=0.3):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = price * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - price + discounted


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def jacobi_2d(u, steps=50):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def heat_3d(u, steps=50):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        new[1:-1, 1:-1, 1:-1] = centre + 0.1 * (
            (u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2])
            - 6 * centre
        )
        u, new = new, u
    return u


def n_body(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = ((offset**2).sum(axis=-1) + 0.01) ** -1.5
    return (offset * (mass * inverse_cube)[:, :, None]).sum(axis=1)


def k_means(points, centres):
    distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1)
    members = (distances.argmin(axis=1)[:, None] == np.arange(len(centres))).astype(points.dtype)
    return members.T @ points / members.sum(axis=0)[:, None]


def pairwise_distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))


def mlp(x, w1, b1, w2, b2):
    return softmax(np.maximum(x @ w1 + b1, 0) @ w2 + b2)


def logistic_regression(x, labels, steps=20):
    weights = np.zeros(x.shape[1], x.dtype)
    for _ in range(steps):
        predicted = 1 / (1 + np.exp(-(x @ weights)))
        weights -= 0.5 * (x.T @ (predicted - labels)) / len(labels)
    return weights


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def standardize(x):
    return np.clip((x - x.mean(axis=0)) / x.std(axis=0), -3, 3)


def scalar_loop(x):
    smoothed = np.empty_like(x)
    level = x[0]
    for i in range(len(x)):
        level = 0.9 * level + 0.1 * x[i]
        smoothed[i] = level
    return smoothed


def uncapturable(a):
    return np.linalg.eigvalsh(a), np.fft.rfft(a)


# For each program, its arguments, given what draws numbers between two bounds.
Draw = Callable[..., Array]
ARGUMENTS: dict[Callable[..., Any], Callable[[Draw], tuple[Array, ...]]] = {
    haversine: lambda draw: tuple(draw(N, low=-60, high=60) for _ in range(4)),
    black_scholes: lambda draw: (
        *(draw(N, low=10, high=50) for _ in "ps"),
        draw(N, low=0.25, high=2),
    ),
    softmax: lambda draw: (draw(1024, 1024),),
    layer_norm: lambda draw: (draw(1365, 768), draw(768), draw(768)),
    gelu: lambda draw: (draw(N, low=-4, high=4),),
    jacobi_2d: lambda draw: (draw(1000, 1000),),
    heat_3d: lambda draw: (draw(100, 100, 100),),
    n_body: lambda draw: (draw(1000, 3), draw(1000, low=0.5)),
    k_means: lambda draw: (draw(65536, 16), draw(8, 16)),
    pairwise_distances: lambda draw: (draw(1000, 3), draw(1000, 3)),
    mlp: lambda draw: (draw(8192, 128), draw(128, 128) / 8, draw(128), draw(128, 10) / 8, draw(10)),
    logistic_regression: lambda draw: (draw(32768, 32), draw(32768, low=0).round()),
    rosenbrock: lambda draw: (draw(N),),
    standardize: lambda draw: (draw(16384, 64),),
}
# These are compared only with NumPy, which they must not lose to.
UNFAVOURABLE: dict[Callable[..., Any], Callable[[Draw], tuple[Array, ...]]] = {
    scalar_loop: lambda draw: (draw(100_000),),
    uncapturable: lambda draw: (draw(64, 64),),
}
