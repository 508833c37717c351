"""Solves with a kernel matrix plus noise, A = K + noise · I."""

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

from hullward.errors import InputError
from hullward.surrogate.kernel import SiteKernel

MAX_LABELS = 30_000  # in one solve: the matrix then takes 3.6 GB


class Cholesky:
    """A = UᵀU for crystals `codes` (n, sites).

    `single` tries single precision first, which halves the time and the memory.
    """

    def __init__(self, kernel: SiteKernel, codes: np.ndarray, noise: float, single: bool) -> None:
        if len(codes) > MAX_LABELS:
            raise InputError(
                f"One solve takes up to {MAX_LABELS:,} labels, not {len(codes):,}. Use fewer, or use SiteGP "
                "(the model 'gp'), which splits the labels by any site that the symmetry leaves alone."
            )
        self.kernel, self.codes, self.noise = kernel, codes, noise
        if not (single and self._factorise(np.float32)):
            self._factorise(np.float64)

    def _factorise(self, dtype: type) -> bool:
        self.dtype, self.upper = dtype, np.empty(0)  # frees a failed attempt before the next is built
        matrix = self.kernel.lower(self.codes, dtype)
        diagonal = np.einsum("ii->i", matrix)
        # Twins make K singular, so the noise must stand clear of the rounding errors.
        diagonal += np.maximum(self.noise, 50 * np.finfo(dtype).eps * diagonal)
        potrf = lapack.get_lapack_funcs("potrf", dtype=dtype)
        self.upper, failed = potrf(matrix.T, lower=False, overwrite_a=True, clean=False)
        if failed and dtype is np.float64:
            raise InputError("The kernel matrix is singular. Use a larger regularisation.")
        return not failed

    def substitute(self, b: np.ndarray) -> np.ndarray:
        """A⁻¹ b in the precision of U, for b of shape (n,) or (n, m)."""
        return cho_solve((self.upper, False), b.astype(self.dtype), check_finite=False).astype(float)

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """U⁻ᵀ b, for b of shape (n,) or (n, m)."""
        return solve_triangular(self.upper, b.astype(self.dtype, copy=False), trans="T", check_finite=False)

    def solve(self, b: np.ndarray, tolerance: float) -> np.ndarray:
        """A⁻¹ b, shape (n,).

        From single precision, conjugate gradients refine it to the relative tolerance.
        """
        x = self.substitute(b)
        if self.dtype is np.float64:
            return x
        shape = self.upper.shape
        matrix = LinearOperator(
            shape, lambda v: self.kernel.apply(self.codes, v, self.codes) + self.noise * v, dtype=float
        )
        x, failed = cg(
            matrix, b, x, rtol=tolerance, maxiter=15, M=LinearOperator(shape, self.substitute, dtype=float)
        )
        if failed:
            self._factorise(np.float64)
            return self.substitute(b)
        return x

    def hold_out_last(self, b: np.ndarray, count: int) -> np.ndarray:
        """The errors (label − prediction) of the last `count` rows, given only the rows before."""
        return self.whiten(b)[-count:] @ np.triu(self.upper[-count:, -count:]).astype(float)
