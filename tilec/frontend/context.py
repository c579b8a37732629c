"""Which stage is running, for the builtins and operators that it calls."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from tilec.diagnostics import CompileError

if TYPE_CHECKING:
    from tilec.frontend.stage import Stage

ACTIVE: ContextVar[Stage | None] = ContextVar("stage", default=None)


def is_staging() -> bool:
    return ACTIVE.get() is not None


def current() -> Stage:
    if (stage := ACTIVE.get()) is None:
        raise CompileError("this can be used only inside a kernel")
    return stage
