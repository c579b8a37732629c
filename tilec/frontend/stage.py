"""One evaluation of a kernel: the IR so far, the dialect, and the calls that are open.

with Stage(dialect) as stage:
    stage.inline(Function.of(kernel), {"x": x})
body = stage.build.finish()
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.context import ACTIVE
from tilec.frontend.dialect import Dialect
from tilec.frontend.evaluator.statements import Frame
from tilec.frontend.function import Function
from tilec.frontend.memo import Memo

MAX_INLINE_DEPTH = 64
MAX_STEPS = 50_000  # statements and items of comprehensions, once loops are unrolled and calls inlined
PYTHON_FRAMES = 10_000  # enough to evaluate calls at the full depth


class Stage:
    def __init__(self, dialect: Dialect, build: ir.Builder | None = None) -> None:
        self.dialect = dialect
        self.build = build or ir.Builder()
        self.frames: list[Frame] = []
        self.steps = 0
        self.memo = Memo.current()
        self.turns: Counter[Hashable] = Counter()  # of the calls that the memo has answered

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
        """Evaluate a call, with each parameter holding what `arguments` gives it, and return its result."""
        if len(self.frames) >= MAX_INLINE_DEPTH:
            raise CompileError(
                f"calls are nested more than {MAX_INLINE_DEPTH} deep",
                hint="every call is inlined, so recursion must end on values that are known while compiling",
            )
        call_site = self.build.location
        self.frames.append(Frame(self, function, arguments, call_site if self.frames else None))
        try:
            return self.frame.run()
        finally:
            self.frames.pop()
            self.build.location = call_site

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise CompileError(
                f"the kernel unrolls to more than {MAX_STEPS:,} statements",
                hint="use a run-time loop for the long part",
            )

    @contextmanager
    def emitting_into(self, ops: list[ir.Op]) -> Iterator[None]:
        """Emit at the end of another block, such as `build.blocks[depth]`."""
        self.build.blocks.append(ops)
        try:
            yield
        finally:
            self.build.blocks.pop()
