"""Where ONNX Runtime keeps its exceptions, which its top level does not export."""

from tensmith.compat.onnxruntime.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
