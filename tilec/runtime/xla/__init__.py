"""Kernels as JAX functions, over XLA's foreign function interface."""
