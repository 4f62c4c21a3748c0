"""Judges samples. Each limit is one that a right generator passes but for a chance in 10^9."""

import math

import numpy as np

LOG_ODDS = math.log(2e9)


def assert_frequency(hits, trials, chance):
    """By Chernoff's bound, which holds for rare events too."""
    share = hits / trials
    pairs = [(share, chance), (1 - share, 1 - chance)]
    assert all(expected > 0 for found, expected in pairs if found), f"{hits} of {trials}"
    divergence = sum(found * math.log(found / expected) for found, expected in pairs if found)
    assert trials * divergence < LOG_ODDS, f"{hits} of {trials}, at a chance of {chance}"


def assert_unrelated(a, b):
    for moment in 1, 2:
        pair = [
            (np.ravel(x).astype(np.float64) - np.mean(x, dtype=float)) ** moment for x in (a, b)
        ]
        assert abs(np.corrcoef(*pair)[0, 1]) < 7 / math.sqrt(np.size(a))


def assert_independent(sample):
    flat = np.ravel(sample)
    for lag in 1, 2, 4, 64, flat.size // 2:
        assert_unrelated(flat[lag:], flat[:-lag])


def assert_uniform(sample, low, high):
    sample = np.ravel(sample).astype(np.float64)
    assert low <= sample.min()
    assert sample.max() < high
    for share in 1e-4, 0.01, *np.arange(0.1, 1, 0.1), 0.99, 1 - 1e-4:
        assert_frequency(np.sum(sample < low + share * (high - low)), sample.size, share)
    assert_independent(sample)


def assert_normal(sample, mean, deviation):
    scores = (np.ravel(sample).astype(np.float64) - mean) / deviation
    for limit in np.arange(-6, 6.1, 0.5):
        assert_frequency(np.sum(scores < limit), scores.size, math.erfc(-limit / 2**0.5) / 2)
    assert_independent(scores)
