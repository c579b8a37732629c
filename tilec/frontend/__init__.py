"""The one front end: it evaluates a Python function into IR, by the rules of a dialect.

What is known at compile time is ordinary Python, and is computed on the spot. The rest are `Value`s, whose operators
build IR. Start with `dialect.py`, which lists every decision that is left to a dialect.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from tilec.frontend.dialect import Arm, Dialect, Loop, Range, Storage, Variable
from tilec.frontend.errors import fault, located, suggest
from tilec.frontend.function import Function
from tilec.frontend.registry import Registry
from tilec.frontend.scope import UNBOUND, Unavailable
from tilec.frontend.stage import Stage, current
from tilec.frontend.values import Value, is_number, is_scalar, known
