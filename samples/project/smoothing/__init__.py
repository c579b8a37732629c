"""Smooths signals on the GPU. `make` builds `kernels_cuda` into this folder."""

from .kernels_cuda import smooth

__all__ = ["smooth"]
