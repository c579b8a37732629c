"""An ahead-of-time compiler for GPU tile kernels."""

from tilec.toolchain import own_code  # noqa: F401 (first, as it notes the time)

# isort: split
from tilec import compat
from tilec.build.exports import export

__version__ = "0.1.0"
__all__ = ["compat", "export"]
