"""Helpers for host code."""

from tilec.tilelang.utils import device, tensor

__all__ = ["device", "tensor"]
