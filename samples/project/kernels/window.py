"""The weights of the smoothing window. kernels.py imports them, so a change here rebuilds the kernels."""

WEIGHTS = (0.25, 0.5, 0.25)
