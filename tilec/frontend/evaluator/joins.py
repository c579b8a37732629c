"""What names hold on entering run-time control flow, and where its ways meet again."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilec import ir
from tilec.frontend.dialect import Arm, Storage
from tilec.frontend.evaluator.choices import Choices
from tilec.frontend.names import Names, changed_in
from tilec.frontend.scope import UNBOUND, Unavailable


@dataclass
class Rolled:
    """The outermost run-time loop that is open."""

    outside: list[ir.Op]
    homes: dict[str, Storage] = field(default_factory=dict)


class Joins(Choices):
    """The part of a frame that takes names across branches and loops."""

    level = 0  # of run-time nesting
    rolled: Rolled | None = None

    def carry(self, body: Sequence[ast.AST], live: Names, loop: bool) -> None:
        names = self.scope.names
        for name, rebound in changed_in(*body).items():
            if name in live and name in names and not isinstance(names[name], Unavailable):
                names[name] = self.dialect.carry(name, names[name], rebound=rebound, loop=loop)

    def join(self, before: dict[str, Any], ways: Sequence[tuple[list[ir.Op], dict[str, Any]]], live: Names) -> None:
        """Set the names to what they hold where these ways meet."""
        after = dict(before)
        changed = {name for _, names in ways for name, held in names.items() if held is not before.get(name, UNBOUND)}
        changed |= {name for _, names in ways for name in before.keys() - names.keys()}
        for name in dict.fromkeys(name for _, names in ways for name in filter(changed.__contains__, names)):
            old = before.get(name, UNBOUND)
            arms = [Arm(ops, names.get(name, UNBOUND), names.get(name, UNBOUND) is not old) for ops, names in ways]
            gone = Unavailable(f"`{name}` was bound in a block that has ended")
            after[name] = self._merge(name, arms) if name in live else gone
        self.scope.names = after

    def _merge(self, name: str, arms: Sequence[Arm]) -> Any:
        """In a rolled loop, a name that only some arms bind keeps an earlier iteration's value, in a *home*."""
        bound = [arm for arm in arms if arm.held is not UNBOUND]
        is_missing = any(isinstance(arm.held, Unavailable) for arm in arms)
        if self.rolled is None or is_missing or (len(bound) == len(arms) and name not in self.rolled.homes):
            return self.dialect.merge(name, arms)
        if (home := self.rolled.homes.get(name)) is None:
            with self.context.emitting_into(self.rolled.outside):
                merged = self.dialect.merge(name, arms)
            if isinstance(merged, Storage):
                self.rolled.homes[name] = merged
            return merged
        for arm in bound:
            if arm.held is not home:
                with arm.resumed():
                    home.store(self.dialect.read(arm.held))
        return home

    @contextmanager
    def repeating(self, outside: list[ir.Op]) -> Iterator[None]:
        outer = self.rolled
        self.rolled = outer or Rolled(outside)
        self.level += 1
        yield
        self.level -= 1
        self.rolled = outer
