"""The programs as Numba's users write them for speed: explicit loops, in parallel.

`real` is the arrays' scalar type, without which Numba would compute float32 data in float64.
"""

import math

import numba
import numpy as np
from numba import prange

parallel = numba.njit(parallel=True)


@parallel
def haversine(lat1, lon1, lat2, lon2):
    real, y = lat1.dtype.type, np.empty_like(lat1)
    radian, half = real(math.pi / 180), real(0.5)
    for i in prange(len(y)):
        p, q = lat1[i] * radian, lat2[i] * radian
        across, along = math.sin((q - p) * half), math.sin((lon2[i] - lon1[i]) * radian * half)
        a = across * across + math.cos(p) * math.cos(q) * along * along
        y[i] = real(2 * 6371.0) * math.asin(math.sqrt(a))
    return y


@numba.njit(inline="always")
def normal_cdf(d, real):
    k = real(1) / (real(1) + real(0.2316419) * abs(d))
    series = real(1.781477937) + k * (real(-1.821255978) + k * real(1.330274429))
    series = k * (real(0.31938153) + k * (real(-0.356563782) + k * series))
    tail = math.exp(real(-0.5) * d * d) / real(math.sqrt(2 * math.pi)) * series
    return real(1) - tail if d > 0 else tail


@parallel
def black_scholes(price, strike, years, rate=0.02, volatility=0.3):
    real, call, put = price.dtype.type, np.empty_like(price), np.empty_like(price)
    for i in prange(len(price)):
        spread = real(volatility) * math.sqrt(years[i])
        d1 = (math.log(price[i] / strike[i]) + real(rate + 0.5 * volatility**2) * years[i]) / spread
        discounted = strike[i] * math.exp(real(-rate) * years[i])
        call[i] = price[i] * normal_cdf(d1, real) - discounted * normal_cdf(d1 - spread, real)
        put[i] = call[i] - price[i] + discounted
    return call, put


@parallel
def softmax(x):
    y = np.empty_like(x)
    for i in prange(len(x)):
        peak, total = x[i].max(), x.dtype.type(0)
        for j in range(x.shape[1]):
            y[i, j] = math.exp(x[i, j] - peak)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total
    return y


@parallel
def layer_norm(x, gain, bias):
    real, y, width = x.dtype.type, np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        total = squares = real(0)
        for j in range(width):
            total += x[i, j]
        mean = total / real(width)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = real(1) / math.sqrt(squares / real(width) + real(1e-5))
        for j in range(width):
            y[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return y


@parallel
def gelu(x):
    real, y = x.dtype.type, np.empty_like(x)
    for i in prange(len(x)):
        inner = real(0.7978845608) * (x[i] + real(0.044715) * x[i] * x[i] * x[i])
        y[i] = real(0.5) * x[i] * (real(1) + math.tanh(inner))
    return y


@parallel
def _jacobi_step(u, new):
    quarter = u.dtype.type(0.25)
    for i in prange(1, u.shape[0] - 1):
        above, row, below, target = u[i - 1], u[i], u[i + 1], new[i]
        for j in range(u.shape[1] - 2):
            target[j + 1] = quarter * (below[j + 1] + above[j + 1] + row[j + 2] + row[j])


@parallel
def _heat_step(u, new):
    real = u.dtype.type
    for i in prange(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(u.shape[2] - 2):
                centre = u[i, j, k + 1]
                around = (u[i + 1, j, k + 1] + u[i - 1, j, k + 1]) + (
                    u[i, j + 1, k + 1] + u[i, j - 1, k + 1]
                )
                around += u[i, j, k + 2] + u[i, j, k]
                new[i, j, k + 1] = centre + real(0.1) * (around - real(6) * centre)


def _in_time(step):
    def program(u, steps=50):
        u, new = u.copy(), u.copy()
        for _ in range(steps):
            step(u, new)
            u, new = new, u
        return u

    return program


jacobi_2d, heat_3d = _in_time(_jacobi_step), _in_time(_heat_step)


@parallel
def n_body(position, mass):
    real, pull = position.dtype.type, np.empty_like(position)
    for i in prange(len(mass)):
        x = y = z = real(0)
        for j in range(len(mass)):
            dx, dy = position[j, 0] - position[i, 0], position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            weight = mass[j] * (dx * dx + dy * dy + dz * dz + real(0.01)) ** real(-1.5)
            x, y, z = x + dx * weight, y + dy * weight, z + dz * weight
        pull[i, 0], pull[i, 1], pull[i, 2] = x, y, z
    return pull


@numba.njit(inline="always")
def _squared_distance(a, i, b, j):
    total = a.dtype.type(0)
    for k in range(a.shape[1]):
        total += (a[i, k] - b[j, k]) * (a[i, k] - b[j, k])
    return total


@parallel
def k_means(points, centres):
    labels = np.zeros(len(points), np.int64)
    for i in prange(len(points)):
        least = _squared_distance(points, i, centres, 0)
        for j in range(1, len(centres)):
            distance = _squared_distance(points, i, centres, j)
            if distance < least:
                least, labels[i] = distance, j
    sums, counts = np.zeros_like(centres), np.zeros((len(centres), 1), points.dtype)
    for i in range(len(points)):
        counts[labels[i], 0] += 1
        for k in range(points.shape[1]):
            sums[labels[i], k] += points[i, k]
    return sums / counts


@parallel
def pairwise_distances(a, b):
    y = np.empty((len(a), len(b)), a.dtype)
    for i in prange(len(a)):
        for j in range(len(b)):
            y[i, j] = math.sqrt(_squared_distance(a, i, b, j))
    return y


@numba.njit
def _activate(y, bias, floor):
    for i in range(len(y)):
        for j in range(len(bias)):
            y[i, j] = max(y[i, j] + bias[j], floor)
    return y


def mlp(x, w1, b1, w2, b2):
    """The products are BLAS's, as they would be inside a compiled function."""
    hidden = _activate(x @ w1, b1, x.dtype.type(0))
    return softmax(_activate(hidden @ w2, b2, x.dtype.type(-np.inf)))


@parallel
def logistic_regression(x, labels, steps=20):
    real, (count, width) = x.dtype.type, x.shape
    weights, parts = np.zeros(width, x.dtype), 16
    for _ in range(steps):
        slopes = np.zeros((parts, width), x.dtype)
        for part in prange(parts):
            for i in range(part * count // parts, (part + 1) * count // parts):
                score = real(0)
                for j in range(width):
                    score += x[i, j] * weights[j]
                error = real(1) / (real(1) + math.exp(-score)) - labels[i]
                for j in range(width):
                    slopes[part, j] += error * x[i, j]
        for j in range(width):
            weights[j] -= real(0.5) * slopes[:, j].sum() / real(count)
    return weights


@parallel
def rosenbrock(x):
    real, total = x.dtype.type, 0.0
    for i in prange(len(x) - 1):
        rise, run = x[i + 1] - x[i] * x[i], real(1) - x[i]
        total += real(100) * rise * rise + run * run
    return total


@parallel
def standardize(x):
    real, (count, width), parts = x.dtype.type, x.shape, 16
    sums, y = np.zeros((2, parts, width), x.dtype), np.empty_like(x)
    for part in prange(parts):
        for i in range(part * count // parts, (part + 1) * count // parts):
            for j in range(width):
                sums[0, part, j] += x[i, j]
    mean = sums[0].sum(axis=0) / real(count)
    for part in prange(parts):
        for i in range(part * count // parts, (part + 1) * count // parts):
            for j in range(width):
                sums[1, part, j] += (x[i, j] - mean[j]) * (x[i, j] - mean[j])
    deviation = np.sqrt(sums[1].sum(axis=0) / real(count))
    for i in prange(count):
        for j in range(width):
            y[i, j] = min(max((x[i, j] - mean[j]) / deviation[j], real(-3)), real(3))
    return y
