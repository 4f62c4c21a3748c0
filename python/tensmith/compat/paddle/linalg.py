"""paddle.linalg."""

from tensmith.tensor import cholesky, det, matmul, norm, triangular_solve

__all__ = ["cholesky", "det", "matmul", "norm", "triangular_solve"]
