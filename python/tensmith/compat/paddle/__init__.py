"""Paddle's eager interface, on tensmith.Tensor and tensmith.nn."""

# ruff: noqa: F403
import numpy as _np

from tensmith._convert import to_dtype as _to_dtype
from tensmith.compat.paddle.tensor import *

# isort: split
from tensmith.compat.paddle import amp as amp
from tensmith.compat.paddle import autograd as autograd
from tensmith.compat.paddle import device as device
from tensmith.compat.paddle import framework as framework
from tensmith.compat.paddle import jit as jit
from tensmith.compat.paddle import linalg as linalg
from tensmith.compat.paddle import nn as nn
from tensmith.compat.paddle import optimizer as optimizer
from tensmith.compat.paddle import regularizer as regularizer
from tensmith.compat.paddle import static as static
from tensmith.compat.paddle import tensor as tensor
from tensmith.compat.paddle import vision as vision
from tensmith.compat.paddle.device import *
from tensmith.compat.paddle.framework import CPUPlace as CPUPlace
from tensmith.compat.paddle.framework import create_parameter as create_parameter
from tensmith.compat.paddle.framework import disable_static as disable_static
from tensmith.compat.paddle.framework import enable_static as enable_static
from tensmith.compat.paddle.framework import in_dynamic_mode as in_dynamic_mode
from tensmith.compat.paddle.framework import load as load
from tensmith.compat.paddle.framework import save as save
from tensmith.nn.initializer import ParamAttr as ParamAttr
from tensmith.random import get_state as get_rng_state  # noqa: F401
from tensmith.random import seed as seed
from tensmith.random import set_state as set_rng_state  # noqa: F401

dtype = _np.dtype
bool, uint8 = dtype("bool"), dtype("uint8")
int8, int16, int32, int64 = (dtype(f"int{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (dtype(f"float{bits}") for bits in (16, 32, 64))
bfloat16 = _to_dtype("bfloat16")
inf, nan, pi, e, newaxis = _np.inf, _np.nan, _np.pi, _np.e, None
