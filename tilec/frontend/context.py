"""What every part of one evaluation shares, and which evaluation is running. `Stage` adds the dialect and the calls."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.function import Function
from tilec.frontend.memo import Memo

T = TypeVar("T")
MAX_STEPS = 50_000  # statements and items of comprehensions, once loops are unrolled and calls inlined
TRUSTED_STEPS = 2_000  # of a loop whose iterations are all alike, after which the rest are taken to be so


class Context(ABC):
    def __init__(self, build: ir.Builder) -> None:
        self.build, self.steps, self.memo = build, 0, Memo.current()
        self.decisions = 0  # made while compiling, that another iteration of a loop might make otherwise
        self.call_counts: Counter[Hashable] = Counter()  # of the calls that the memo has answered

    @abstractmethod
    def inline(self, function: Function, arguments: Mapping[str, Any]) -> Any:
        """Evaluate a call, with each parameter holding what `arguments` gives it, and return its result."""

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise _too_long()

    def paced(self, items: Iterable[T], count: int) -> Iterator[T]:
        """The `count` items of an unrolled loop. If its iterations are alike, a refusal need not wait for them all."""
        first, decisions, costs = self.steps, self.decisions, set()
        for done, item in enumerate(items, start=1):
            before = self.steps
            yield item
            costs.add(cost := self.steps - before)
            is_steady = done >= 3 and len(costs) == 1 and decisions == self.decisions
            if is_steady and self.steps - first >= TRUSTED_STEPS and first + count * cost > MAX_STEPS:
                raise _too_long()

    @contextmanager
    def emitting_into(self, ops: list[ir.Op]) -> Iterator[None]:
        """Emit at the end of another block, such as `build.blocks[depth]`."""
        self.build.blocks.append(ops)
        try:
            yield
        finally:
            self.build.blocks.pop()


def _too_long() -> CompileError:
    hint = "use a run-time loop for the long part"
    return CompileError(f"the kernel unrolls to more than {MAX_STEPS:,} statements", hint=hint)


ACTIVE: ContextVar[Context | None] = ContextVar("context", default=None)


def active() -> Context:
    if (context := ACTIVE.get()) is None:
        raise CompileError("this can be used only inside a kernel")
    return context
