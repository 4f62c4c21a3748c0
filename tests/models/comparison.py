"""Runs a model on tensmith and on ONNX Runtime, and holds the first to the second."""

import numpy as np
import onnx
import onnxruntime

import tensmith

# As a share of a tensor's largest value.
BOUND = 1e-4


def open_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


class Pair:
    """One model, opened in both."""

    def __init__(self, model):
        self.session, self.reference = tensmith.Session(model), open_onnxruntime(model)

    def run(self, feeds, reference_feeds=None):
        """Both sets of outputs, by name, once they have been compared."""
        results = self.session.run(feeds)
        expected = dict(
            zip(results, self.reference.run(None, reference_feeds or feeds), strict=True)
        )
        for name, value in expected.items():
            bound = BOUND * np.abs(value).max(initial=0)
            np.testing.assert_allclose(results[name], value, 0, bound, err_msg=name, strict=True)
        return results, expected

    def count_kernels(self, feeds, kind):
        return [kernel["kind"] for kernel in self.session.profile(feeds)["kernels"]].count(kind)
