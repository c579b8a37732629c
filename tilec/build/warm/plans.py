"""What the JIT asks of a program's `Ladder`, with the answers kept on disk. Only a new question runs the passes."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from tilec.build.compile import ladder_of
from tilec.build.ladder import Ladder, PlannedVariant
from tilec.build.symbols import Symbols
from tilec.build.variants import Usage
from tilec.build.warm import store
from tilec.build.warm.programs import Deferred
from tilec.canonicalize.assumptions import Assumptions
from tilec.frontend.collector import without_collection
from tilec.tiling.choose import Request

Answer = TypeVar("Answer")


class Variants(NamedTuple):
    """Those of a program under one set of assumptions, as far as choosing among them needs."""

    variant: Callable[..., list[PlannedVariant]]  # as `Specialisation.variant`
    assumptions: Assumptions
    conditions: Mapping[str, Any]  # the `requires` that they all share
    sizes: list[str]  # the symbols that their tilings depend on
    usage: Usage


class Plans:
    """`settings` are the arguments of `ladder_of`."""

    def __init__(self, source: Deferred, *settings: Any) -> None:
        self._source, self._settings = source, settings
        self._answers: dict[tuple[Any, ...], Any] = {}
        self._lock = threading.RLock()

    @functools.cached_property
    def symbols(self) -> Symbols:
        return Symbols(self._source.outline)

    @functools.cached_property
    def _ladder(self) -> Ladder:
        return ladder_of(self._source.program, *self._settings)

    def specialised(self) -> Variants:
        return self.under(Assumptions.specialised(self.symbols.program))

    def under(self, assumptions: Assumptions) -> Variants:
        def variant(request: Request, is_optional: bool = False) -> list[PlannedVariant]:
            return self._answer(_variant, assumptions, request, is_optional)

        return Variants(variant, assumptions, *self._answer(_in_common, assumptions))

    def last_resort(self, request: Request) -> tuple[Variants, Request]:
        assumptions, last = self._answer(_last_resort, request)
        return self.under(assumptions), last

    def fastest(self, request: Request, is_large: bool = True) -> PlannedVariant:
        return self._answer(Ladder.fastest, request, is_large)

    def _answer(self, ask: Callable[..., Answer], *arguments: Any) -> Answer:
        with self._lock:
            if (question := (ask.__name__, *arguments)) not in self._answers:
                text = repr((self._settings, question))
                found = self._source.digest and store.load("plan", [self._source.digest, text])
                if found is None:
                    with without_collection():
                        found = ask(self._ladder, *arguments)
                    if self._source.digest:  # by now it is that of the very program which was asked
                        store.save("plan", [self._source.digest, text], found)
                self._answers[question] = found
        answer: Answer = self._answers[question]
        return answer


def _in_common(ladder: Ladder, assumptions: Assumptions) -> tuple[Mapping[str, Any], list[str], Usage]:
    made = ladder.under(assumptions)
    return made.conditions, made.sizes.all, Usage.of(made.pipeline.canonical)


def _variant(ladder: Ladder, assumptions: Assumptions, request: Request, is_optional: bool) -> list[PlannedVariant]:
    return ladder.under(assumptions).variant(request, is_optional)


def _last_resort(ladder: Ladder, request: Request) -> tuple[Assumptions, Request]:
    variants, last = ladder.last_resort(request)
    return variants.pipeline.assumptions, last
