"""Warp's names for the errors in a kernel. Each is a `tilec.diagnostics.CompileError`."""

from tilec.diagnostics import CompileError
from tilec.frontend import fault

WarpCodegenError = CompileError
WarpCodegenAttributeError = type(fault(AttributeError, ""))
WarpCodegenIndexError = type(fault(IndexError, ""))
WarpCodegenKeyError = type(fault(KeyError, ""))
WarpCodegenTypeError = type(fault(TypeError, ""))
WarpCodegenValueError = type(fault(ValueError, ""))


class WarpDeterminismError(CompileError):
    """Never raised: tilec warns of a kernel whose sums have no set order."""
