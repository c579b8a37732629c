"""Kernels as `torch.library` operators, with shape functions and autograd."""
