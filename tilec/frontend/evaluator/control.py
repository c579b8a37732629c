"""Branches and loops: those that are decided while compiling vanish, and the rest become ops."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend.dialect import Loop
from tilec.frontend.evaluator.choices import as_expression
from tilec.frontend.evaluator.jumps import Enclosing, Exits, Jumped, Jumps, Label
from tilec.frontend.names import assigned_in, has_jump
from tilec.frontend.scope import UNBOUND, Unavailable

MAX_UNROLL = 16_384  # iterations of one loop


class Control(Jumps):
    """The part of a frame that evaluates branches and loops."""

    def block(self, body: Sequence[ast.stmt]) -> None:
        raise NotImplementedError

    # Branches.

    def _if_statement(self, node: ast.If) -> None:
        test = self.condition(node.test)
        if isinstance(test, bool):
            return self.block(node.body if test else node.orelse)
        with self.dialect.controlling(node):
            exits, stayed = self._branch(node, test)
        self.go_on(exits, stayed)

    def _branch(self, node: ast.If, test: ir.Expr) -> tuple[Exits, ir.Expr | None]:
        """How it may be left and, where the test alone tells, the condition that it was not left by a jump."""
        live = self.function.liveness.after[node]
        self.carry(node.body + node.orelse, live, loop=False)
        if self.loops and (loop := self.loops[-1].unrolled) and has_jump([node]):
            self._carry_past(node, loop)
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
        return Exits(then.labels + otherwise.labels, then.always and otherwise.always), stayed

    def _carry_past(self, branch: ast.If, loop: ast.For) -> None:
        """Before a jump in an unrolled loop, for the assignments that it may skip: in this iteration or later."""
        later = [node for node in ast.walk(loop) if isinstance(node, ast.stmt) and node.lineno > branch.lineno]
        self.carry(later, self.function.liveness.at_head[loop], loop=False)
        if has_jump([branch], (ast.Break,)):
            self.carry(loop.body, self.function.liveness.after[loop], loop=False)

    # Loops.

    def _for_statement(self, node: ast.For) -> None:
        _refuse_else(node)
        iterable = self.evaluate(node.iter)
        self.at(node.iter)
        loop = self.dialect.iterate(iterable, node)
        end = self.label("stop")
        shadowed = {name: self.scope.names[name] for name in self._fresh_targets(node) if name in self.scope.names}
        with self.dialect.controlling(node, loop if isinstance(loop, Loop) else None):
            exits = self._rolled(node, loop, end) if isinstance(loop, Loop) else self._unrolled(node, loop, end)
            if not self.dialect.targets_shadow:
                self.scope.names |= shadowed
            self._forget_lost(node, end)
        self.go_on(exits)

    def _fresh_targets(self, node: ast.For) -> list[str]:
        """A target that nothing reads after the loop is just the item, even if its name has storage."""
        live = self.function.liveness.at_head[node]
        return [name for name in assigned_in([node.target]) if self.dialect.targets_shadow or name not in live]

    def _forget_lost(self, loop: ast.AST, end: Label) -> None:
        for name in end.lost:
            message = f"`{name}` is first bound in a loop, and a `break` or `continue` may skip that"
            self.scope.names[name] = Unavailable(message, f"give `{name}` a value before the loop", loop)

    def _body(self, loop: ast.For | ast.While) -> None:
        self.dialect.start_iteration()
        self.block(loop.body)
        self.dialect.finish_iteration(is_last=False)

    def _iteration(self, node: ast.For | ast.While, end: Label, item: Any = None, rolled: Loop | None = None) -> Exits:
        unrolled = node if isinstance(node, ast.For) and rolled is None else None
        is_ordered = rolled is None or rolled.ordered
        outer, loop = self.loops, Enclosing(end if is_ordered else None, self.label("skip"), unrolled)
        self.loops += (loop,)
        if isinstance(node, ast.For):
            for name in self._fresh_targets(node):
                self.scope.names.pop(name, None)
            self.assign(node.target, item)
        live = self.function.liveness.at_head[node]
        exits = self.stretch(partial(self._body, node), live)
        self.loops = outer
        for names in end.departures + loop.next_iteration.departures:
            now = self.scope.names
            end.lost.update(name for name in live if names.get(name, UNBOUND) is not now.get(name, UNBOUND))
        end.departures.clear()
        return exits.landed(loop.next_iteration)

    def _unrolled(self, node: ast.For, items: Iterable[Any], end: Label) -> Exits:
        live, exits, jumps = self.function.liveness.at_head[node], Exits(), has_jump(node.body)
        length = len(items[: MAX_UNROLL + 1]) if isinstance(items, range | list | tuple) and not jumps else 0
        self.note_decision(node.iter)

        def guarded_iteration(item: Any) -> None:
            self.go_on(exits)
            later = self._iteration(node, end, item)
            self.jumps += later.labels
            if later.always:
                raise Jumped

        for count, item in enumerate(self.context.paced(items, length), start=1):
            if max(count, length) > MAX_UNROLL:
                self.at(node.iter)
                message = f"this loop would be unrolled more than {MAX_UNROLL:,} times"
                raise CompileError(message, self.build.location, hint="make it a run-time loop")
            if jumps:
                self.carry([node.target, *node.body], live, loop=True)
            exits = self.stretch(partial(guarded_iteration, item), live)
            exits.labels = list(dict.fromkeys(exits.labels))
            if exits.always:
                break
        return exits.landed(end)

    def _rolled(self, node: ast.For, loop: Loop, end: Label) -> Exits:
        live = self.function.liveness.at_head[node]
        self.carry([node.target, *node.body], live, loop=True)
        outside, before = self.build.blocks[-1], dict(self.scope.names)
        with loop.open(assigned_in([node.target])) as item:
            with self.repeating(outside), self.build.collect() as ops:
                exits = self._iteration(node, end, self.dialect.wrap(item) if isinstance(item, ir.Var) else item, loop)
            with self.context.emitting_into(outside):
                self.join(before, [(outside, before), (ops, self.scope.names)], live)
            with self.build.when(self.not_jumped(exits.labels)):
                self.build.emit(*ops)
        return Exits(exits.landed(end).labels)

    def _while_statement(self, node: ast.While) -> None:
        _refuse_else(node)
        with self.dialect.controlling(node):
            test, exits = self._repeated(node)
        if test is True and not self.dialect.endless_loops:
            hint = "test something that the loop changes"
            raise CompileError("the condition of this loop is always true", hint=hint)
        self.go_on(exits)

    def _repeated(self, node: ast.While) -> tuple[bool | ir.Expr, Exits]:
        live = self.function.liveness.at_head[node]
        self.carry(node.body, live, loop=True)
        outside, end, before = self.build.blocks[-1], self.label("stop"), dict(self.scope.names)
        with self.build.collect() as prelude:
            test = self.condition(node.test)
        if test is False:
            self.build.emit(*prelude)
            return test, Exits()
        with self.repeating(outside), self.build.collect() as ops:
            exits = self._iteration(node, end)
        self.join(before, [(outside, before), (ops, self.scope.names)], live)
        self._emit_while(prelude, ir.as_expr(test), ops, self.not_jumped(exits.labels))
        self._forget_lost(node, end)
        return test, Exits(exits.landed(end).labels)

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
