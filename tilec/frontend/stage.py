"""One evaluation of a kernel: the IR so far, the dialect, and the calls that are open.

with Stage(dialect) as stage:
    stage.inline(Function.of(kernel), {"x": x})
body = stage.build.finish()
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.context import ACTIVE, Context, active
from tilec.frontend.dialect import Dialect
from tilec.frontend.evaluator.statements import Frame
from tilec.frontend.function import Function

MAX_INLINE_DEPTH = 64
PYTHON_FRAMES = 10_000  # enough to evaluate calls at the full depth


class Stage(Context):
    def __init__(self, dialect: Dialect, build: ir.Builder | None = None) -> None:
        super().__init__(build or ir.Builder())
        self.dialect = dialect
        self.frames: list[Frame] = []

    def __enter__(self) -> Stage:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), PYTHON_FRAMES))
        self._token = ACTIVE.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        ACTIVE.reset(self._token)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def inline(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        if len(self.frames) >= MAX_INLINE_DEPTH:
            hint = "every call is inlined, so recursion must end on values that are known while compiling"
            raise CompileError(f"calls are nested more than {MAX_INLINE_DEPTH} deep", hint=hint)
        call_site, parent = self.build.location, self.frame if self.frames else None
        self.frames.append(Frame(self, self.dialect, function, arguments, parent))
        try:
            return self.frame.run()
        finally:
            self.frames.pop()
            self.build.location = call_site


def current() -> Stage:
    """The one that is running, for the builtins and operators that it calls."""
    stage = active()
    assert isinstance(stage, Stage)
    return stage
