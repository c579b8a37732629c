"""Algorithms that a block runs together, written over the IR's ops. They know no dialect, and all have gradients."""

from tilec.library.cholesky import cholesky
from tilec.library.extremes import find_extreme
from tilec.library.fft import fourier_transform
from tilec.library.ldlt import ldlt
from tilec.library.lu import lu
from tilec.library.sorting import sort
from tilec.library.triangular import solve_triangular

__all__ = ["cholesky", "find_extreme", "fourier_transform", "ldlt", "lu", "solve_triangular", "sort"]
