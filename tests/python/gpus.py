"""What the tests of devices share."""

import numpy as np


def transfers(session, feeds):
    """The primitives that run on the host."""
    plan = session.profile(feeds)
    assert plan["device"] != "cpu"
    return [x["kind"] for kernel in plan["kernels"] for x in kernel["transfers"]]


def assert_near(result, expected, tolerance, label=""):
    """Sums cancel, so errors are measured against the largest element."""
    bound = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=bound, strict=True, err_msg=label)
