"""The programs in JAX. Those without loops or writes are NumPy's own source, over jax.numpy."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp

from bench.programs import plain

jax.config.update("jax_enable_x64", True)


def jacobi_2d(u, steps=50):
    def step(_, u):
        return u.at[1:-1, 1:-1].set(
            0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        )

    return jax.lax.fori_loop(0, steps, step, u)


def heat_3d(u, steps=50):
    def step(_, u):
        centre = u[1:-1, 1:-1, 1:-1]
        around = (u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]) + (u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1])
        around += u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
        return u.at[1:-1, 1:-1, 1:-1].set(centre + 0.1 * (around - 6 * centre))

    return jax.lax.fori_loop(0, steps, step, u)


def logistic_regression(x, labels, steps=20):
    def step(_, weights):
        predicted = 1 / (1 + jnp.exp(-(x @ weights)))
        return weights - 0.5 * (x.T @ (predicted - labels)) / len(labels)

    return jax.lax.fori_loop(0, steps, step, jnp.zeros(x.shape[1], x.dtype))


_PROGRAMS: dict[str, Any] = {**vars(plain), "np": jnp}
for _name, _function in vars(plain).items():
    if isinstance(_function, FunctionType):
        _PROGRAMS[_name] = FunctionType(_function.__code__, _PROGRAMS, None, _function.__defaults__)
_PROGRAMS |= {f.__name__: f for f in (jacobi_2d, heat_3d, logistic_regression)}


def open_program(name: str, arguments: tuple[plain.Array, ...]) -> Callable[[], object]:
    """Its arguments are JAX's arrays already, and its results stay so."""
    compiled, resident = jax.jit(_PROGRAMS[name]), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*resident))
