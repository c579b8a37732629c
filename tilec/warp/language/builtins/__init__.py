"""Everything that a kernel can call. Each file here enters its functions in `BUILTINS`."""

from tilec.warp.language.builtins.registry import BUILTINS, DIFFERENTIABLE

__all__ = ["BUILTINS", "DIFFERENTIABLE"]

BUILTINS.load(__name__)
