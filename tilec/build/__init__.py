"""Drives the compiler: for one call (`jit`), or for a whole file, whose kernels become a package."""
