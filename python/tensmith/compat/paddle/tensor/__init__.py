"""paddle.tensor. tensmith's own functions have Paddle's names, so most are simply those."""

# ruff: noqa: F403, F405
from tensmith.compat.paddle.tensor import functions
from tensmith.compat.paddle.tensor import random as random
from tensmith.tensor import *

# isort: split
from tensmith.compat.paddle.tensor.functions import *  # type: ignore[assignment]
from tensmith.compat.paddle.tensor.random import *

amax, amin = max, min
bmm = mm = mv = matmul
empty, empty_like = functions.zeros, zeros_like
expand = broadcast_to
floor_mod = mod = remainder
negative = neg

del functions
