"""`break`, `continue` and `return`. The IR has no jumps, so one that depends on a run-time value sets a flag:

    for i in range(n):              stop = False
        if x[i] < 0:                for i in range(n):
            break            =>         if not stop:
        y[i] = x[i]                         if x[i] < 0: stop = True
                                            else: y[i] = x[i]

What follows a possible jump goes under a *guard*, open to the end of the enclosing arm, iteration or function.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.evaluator.joins import Joins
from tilec.frontend.names import Names


class Jumped(BaseException):
    """Unwinds the evaluator past statements that this path can't reach."""


@dataclass(eq=False)
class Label:
    """Where a jump lands."""

    name: str
    ops: list[ir.Op]  # the block in which its flag is declared
    level: int  # of run-time nesting; a jump from the same level needs no flag
    flag: ir.View | None = None
    departures: list[dict[str, Any]] = field(default_factory=list)  # the names at each run-time jump to it
    lost: set[str] = field(default_factory=set)  # the names whose value a jump out of a loop's iteration leaves behind


@dataclass
class Exits:
    """How a stretch of statements may be left."""

    labels: list[Label] = field(default_factory=list)
    always: bool = False

    def landed(self, label: Label) -> Exits:
        return Exits([other for other in self.labels if other is not label], self.always and label not in self.labels)


@dataclass
class Guard:
    condition: ir.Expr
    names: dict[str, Any]  # as they were when it opened


@dataclass
class Enclosing:
    """The loop that `break` and `continue` refer to."""

    end: Label | None  # none if its iterations have no order
    next_iteration: Label
    unrolled: ast.For | None = None


class Jumps(Joins):
    """The part of a frame that leaves statements early."""

    loops: tuple[Enclosing, ...] = ()
    guards: list[Guard]
    jumps: list[Label]

    def label(self, name: str) -> Label:
        return Label(name, self.build.blocks[-1], self.level)

    def jump(self, label: Label) -> NoReturn:
        if self.level != label.level:
            if label.flag is None:
                with self.context.emitting_into(label.ops):
                    label.flag = self.build.variable("", ir.FALSE)
            self.build.store(label.flag, ir.TRUE)
            label.departures.append(dict(self.scope.names))
        self.jumps.append(label)
        raise Jumped

    def break_loop(self) -> NoReturn:
        if not self.loops or self.in_operand:
            raise CompileError("there is no loop here to break out of")
        if (end := self.loops[-1].end) is None:
            raise CompileError("the iterations of a parallel loop have no order, so it can't be left early")
        self.dialect.finish_iteration(is_last=True)
        self.jump(end)

    def continue_loop(self) -> NoReturn:
        if not self.loops or self.in_operand:
            raise CompileError("there is no loop here to continue")
        self.dialect.finish_iteration(is_last=False)
        self.jump(self.loops[-1].next_iteration)

    def not_jumped(self, labels: Iterable[Label]) -> ir.Expr:
        flags = {label.flag: label.name for label in labels if label.flag}
        for flag, name in flags.items():
            flag.buffer.name = name  # only now, so that a flag which nothing reads can be dropped
        return ir.all_of(ir.call("not", flag.load()) for flag in flags)

    def stretch(self, run: Callable[[], Any], live: Names) -> Exits:
        """Evaluate some statements, and close the guards that they open. `live` are the names needed afterwards."""
        outer = self.guards, self.jumps
        self.guards, self.jumps = [], []
        exits = Exits(self.jumps)
        try:
            run()
        except Jumped:
            exits.always = True
        for guard in reversed(self.guards):
            ops = self.build.blocks.pop()
            self.level -= 1
            self.join(guard.names, [] if exits.always else [(ops, self.scope.names)], live)
            self.build.emit(*([ir.If(guard.condition, tuple(ops))] if ops else []))
        self.guards, self.jumps = outer
        return exits

    def go_on(self, exits: Exits, condition: ir.Expr | None = None) -> None:
        """Carry on after statements that may have jumped; `condition`, if given, tells that they did not."""
        self.jumps += exits.labels
        if exits.always:
            raise Jumped
        if exits.labels:
            test = self.not_jumped(exits.labels) if condition is None else condition
            self.guards.append(Guard(test, dict(self.scope.names)))
            self.build.blocks.append([])
            self.level += 1
