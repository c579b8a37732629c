"""What every part of one evaluation shares, and which evaluation is running. `Stage` adds the dialect and the calls."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.function import Function
from tilec.frontend.memo import Memo

MAX_STEPS = 50_000  # statements and items of comprehensions, once loops are unrolled and calls inlined


class Context(ABC):
    def __init__(self, build: ir.Builder) -> None:
        self.build, self.steps, self.memo = build, 0, Memo.current()
        self.call_counts: Counter[Hashable] = Counter()  # of the calls that the memo has answered

    @abstractmethod
    def inline(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        """Evaluate a call, with each parameter holding what `arguments` gives it, and return its result."""

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            hint = "use a run-time loop for the long part"
            raise CompileError(f"the kernel unrolls to more than {MAX_STEPS:,} statements", hint=hint)

    @contextmanager
    def emitting_into(self, ops: list[ir.Op]) -> Iterator[None]:
        """Emit at the end of another block, such as `build.blocks[depth]`."""
        self.build.blocks.append(ops)
        try:
            yield
        finally:
            self.build.blocks.pop()


ACTIVE: ContextVar[Context | None] = ContextVar("context", default=None)


def active() -> Context:
    if (context := ACTIVE.get()) is None:
        raise CompileError("this can be used only inside a kernel")
    return context
