"""Branches, loops and jumps. The IR has no jumps, so one that depends on a run-time value sets a flag:

    for i in range(n):              stop = False
        if x[i] < 0:                for i in range(n):
            break            =>         if not stop:
        y[i] = x[i]                         if x[i] < 0: stop = True
                                            else: y[i] = x[i]

What follows a possible jump goes under a *guard*, which stays open to the end of the enclosing arm, pass or function.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.dialect import Arm, Loop, Storage
from tilec.frontend.expressions import Expressions, as_expression
from tilec.frontend.names import Names, assigned_in, changed_in, has_jump
from tilec.frontend.scope import UNBOUND, Unavailable

MAX_UNROLL = 16_384  # passes of one loop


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
    lost: set[str] = field(default_factory=set)  # the names whose value a jump out of a loop's pass leaves behind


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

    end: Label | None  # none if its passes have no order
    next_pass: Label


@dataclass
class Rolled:
    """The outermost run-time loop that is open."""

    outside: list[ir.Op]
    homes: dict[str, Storage] = field(default_factory=dict)


class Control(Expressions):
    """The part of a frame that evaluates control flow."""

    level = 0
    loops: tuple[Enclosing, ...] = ()
    rolled: Rolled | None = None
    guards: list[Guard]
    jumps: list[Label]

    def block(self, body: Sequence[ast.stmt]) -> None:
        raise NotImplementedError

    # Jumps and guards.

    def label(self, name: str) -> Label:
        return Label(name, self.build.blocks[-1], self.level)

    def jump(self, label: Label) -> NoReturn:
        if self.level != label.level:
            if label.flag is None:
                with self.stage.emitting_into(label.ops):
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
        self.jump(end)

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

    # Names across run-time control flow.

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
        """In a rolled loop, a name that only some arms bind keeps what an earlier pass gave it: it gets a *home*."""
        bound = [arm for arm in arms if arm.held is not UNBOUND]
        is_missing = any(isinstance(arm.held, Unavailable) for arm in arms)
        if self.rolled is None or is_missing or (len(bound) == len(arms) and name not in self.rolled.homes):
            return self.dialect.merge(name, arms)
        if (home := self.rolled.homes.get(name)) is None:
            with self.stage.emitting_into(self.rolled.outside):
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
    def _repeating(self, outside: list[ir.Op]) -> Iterator[None]:
        outer = self.rolled
        self.rolled = outer or Rolled(outside)
        self.level += 1
        yield
        self.level -= 1
        self.rolled = outer

    # Branches.

    def _if_statement(self, node: ast.If) -> None:
        test = self.condition(node.test)
        if isinstance(test, bool):
            return self.block(node.body if test else node.orelse)
        live = self.function.liveness.after[node]
        self.carry(node.body + node.orelse, live, loop=False)
        before, blocks, exits, ways = self.scope.names, [], [], []
        self.level += 1
        for body in (node.body, node.orelse):
            self.scope.names = dict(before)
            with self.build.collect() as ops:
                exits.append(self.stretch(partial(self.block, body), live))
            blocks.append(ops)
            ways += [] if exits[-1].always else [(ops, self.scope.names)]
        self.level -= 1
        self.join(before, ways, live)
        then, otherwise = exits
        stayed = None
        if (then.always and not otherwise.labels) or (otherwise.always and not then.labels):
            test = self.build.let(test)
            stayed = ir.call("not", test) if then.always else test
        self.build.emit(ir.If(test, tuple(blocks[0]), tuple(blocks[1])))
        self.go_on(Exits(then.labels + otherwise.labels, then.always and otherwise.always), stayed)

    # Loops.

    def _for_statement(self, node: ast.For) -> None:
        _refuse_else(node)
        iterable = self.evaluate(node.iter)
        self.at(node.iter)
        loop = self.dialect.iterate(iterable, node)
        end = self.label("stop")
        shadowed = {name: self.scope.names[name] for name in self._fresh_targets(node) if name in self.scope.names}
        exits = self._rolled(node, loop, end) if isinstance(loop, Loop) else self._unrolled(node, loop, end)
        if not self.dialect.targets_shadow:
            self.scope.names |= shadowed
        self._leave_loop(exits, end)

    def _fresh_targets(self, node: ast.For) -> list[str]:
        """A target that nothing reads after the loop is just the item, even if its name has storage."""
        live = self.function.liveness.at_head[node]
        return [name for name in assigned_in([node.target]) if self.dialect.targets_shadow or name not in live]

    def _leave_loop(self, exits: Exits, end: Label) -> None:
        for name in end.lost:
            message = f"`{name}` is first bound in a loop, and a `break` or `continue` may skip that"
            self.scope.names[name] = Unavailable(message, f"give `{name}` a value before the loop")
        self.go_on(exits)

    def _pass(self, node: ast.For | ast.While, end: Label, item: Any = None, ordered: bool = True) -> Exits:
        outer, loop = self.loops, Enclosing(end if ordered else None, self.label("skip"))
        self.loops += (loop,)
        if isinstance(node, ast.For):
            for name in self._fresh_targets(node):
                self.scope.names.pop(name, None)
            self.assign(node.target, item)
        live = self.function.liveness.at_head[node]
        exits = self.stretch(partial(self.block, node.body), live)
        self.loops = outer
        for names in end.departures + loop.next_pass.departures:
            end.lost.update(
                name for name in live if names.get(name, UNBOUND) is not self.scope.names.get(name, UNBOUND)
            )
        end.departures.clear()
        return exits.landed(loop.next_pass)

    def _unrolled(self, node: ast.For, items: Iterable[Any], end: Label) -> Exits:
        live, exits, jumps = self.function.liveness.at_head[node], Exits(), has_jump(node.body)
        is_too_long = isinstance(items, range) and items[MAX_UNROLL:] and not jumps

        def guarded_pass(item: Any) -> None:
            self.go_on(exits)
            later = self._pass(node, end, item)
            self.jumps += later.labels
            if later.always:
                raise Jumped

        for count, item in enumerate(items, start=1):
            if count > MAX_UNROLL or is_too_long:
                self.at(node.iter)
                message = f"this loop would be unrolled more than {MAX_UNROLL:,} times"
                raise CompileError(message, self.build.location, hint="make it a run-time loop")
            if jumps:
                self.carry([node.target, *node.body], live, loop=True)
            exits = self.stretch(partial(guarded_pass, item), live)
            exits.labels = list(dict.fromkeys(exits.labels))
            if exits.always:
                break
        return exits.landed(end)

    def _rolled(self, node: ast.For, loop: Loop, end: Label) -> Exits:
        live = self.function.liveness.at_head[node]
        self.carry([node.target, *node.body], live, loop=True)
        outside, before = self.build.blocks[-1], dict(self.scope.names)
        with loop.open(assigned_in([node.target])) as item:
            with self._repeating(outside), self.build.collect() as ops:
                exits = self._pass(node, end, item, loop.ordered)
            with self.stage.emitting_into(outside):
                self.join(before, [(outside, before), (ops, self.scope.names)], live)
            with self.build.when(self.not_jumped(exits.labels)):
                self.build.emit(*ops)
        return Exits(exits.landed(end).labels)

    def _while_statement(self, node: ast.While) -> None:
        _refuse_else(node)
        live = self.function.liveness.at_head[node]
        self.carry(node.body, live, loop=True)
        outside, end, before = self.build.blocks[-1], self.label("stop"), dict(self.scope.names)
        with self.build.collect() as prelude:
            test = self.condition(node.test)
        if test is False:
            return self.build.emit(*prelude)
        if test is True and not self.dialect.endless_loops:
            hint = "Python values don't change in a run-time loop; keep what the condition tests in a variable"
            raise CompileError("the condition of this loop is always true", hint=hint)
        with self._repeating(outside), self.build.collect() as ops:
            exits = self._pass(node, end)
        self.join(before, [(outside, before), (ops, self.scope.names)], live)
        self._emit_while(prelude, ir.as_expr(test), ops, self.not_jumped(exits.labels))
        self._leave_loop(Exits(exits.landed(end).labels), end)

    def _emit_while(self, prelude: list[ir.Op], test: ir.Expr, body: list[ir.Op], not_jumped: ir.Expr) -> None:
        if (pure := as_expression(prelude, test)) is not None:
            return self.build.emit(ir.While(ir.call("and", not_jumped, pure), tuple(body)))
        running = self.build.variable("running", ir.TRUE)
        with self.build.repeat_while(ir.call("and", not_jumped, running.load())):
            self.build.emit(*prelude)
            self.build.store(running, test)
            self.build.emit(ir.If(running.load(), tuple(body)))


def _refuse_else(loop: ast.For | ast.While) -> None:
    if loop.orelse:
        raise NotImplementedError("`else` after a loop is not supported inside a kernel")
