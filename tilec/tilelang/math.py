"""Arithmetic on sizes."""

from typing import Any

from tilec.frontend import Value
from tilec.tilelang.language.builtins.maths import ceildiv


def cdiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up: of scalars, Python's numbers, or arrays."""
    return ceildiv(a, b) if isinstance(a, Value) or isinstance(b, Value) else (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    return 1 << (int(x) - 1).bit_length()
