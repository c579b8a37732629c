"""An ahead-of-time compiler for GPU tile kernels."""
