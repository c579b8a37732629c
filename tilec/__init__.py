"""An ahead-of-time compiler for GPU tile kernels."""

from tilec import compat
from tilec.build.exports import export

__all__ = ["compat", "export"]
