"""What `tvm.tirx` has beyond `T`, or with another meaning. `paths.py` adds the rest."""

from __future__ import annotations

import operator
from typing import Any

from tilec.frontend.registry import Refused
from tilec.tilelang.language.builtins import maths, nodes
from tilec.tilelang.language.builtins.maths import logical_and as all  # noqa: F401
from tilec.tilelang.language.builtins.maths import logical_or as any  # noqa: F401
from tilec.tilelang.language.values.scalars import DataType, Scalar, as_ir, wrap
from tilec.tilelang.language.values.tensors import Region as BufferRegion  # noqa: F401

# In `T` these are statements. Here they would be nodes, to be put together by hand.
While, decl_buffer = (Refused(f"tvm.tirx.{name}", "write the statement in Python") for name in ("While", "decl_buffer"))
add, subtract, multiply, indexdiv, indexmod = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod


class Op:
    """An intrinsic, for `T.call_intrin`, to which its name is enough."""

    get = str


def Let(var: Any, value: Any, body: Any, span: None = None) -> Any:
    return nodes.substituted(body, [(var, value)])


def logaddexp(a: Any, b: Any) -> Any:
    gap = maths.if_then_else(a == b, 0, abs(a - b))  # of equal infinities too
    return maths.maximum(a, b) + maths.in_float("log1p", maths.in_float("exp", -gap))


def const(value: Any, dtype: Any = None, span: Any = None) -> Scalar:
    """A number as a scalar of this dtype, or of its own."""
    scalar: Scalar = wrap(as_ir(value)) if dtype is None else DataType(dtype)(value)
    return scalar


def convert(value: Any) -> Any:
    return [convert(item) for item in value] if isinstance(value, list | tuple) else const(value)
