"""Run divergent control flow in lockstep, so that every thread reaches the barriers within it.

                                  taken = thread < 32
    if thread < 32                if taken: s[thread] = x
      s[thread] = x       =>      barrier
      barrier                     if taken: y = s[0]
      y = s[0]

A loop goes on, in all threads, for as long as any of them has a pass left.
"""

from __future__ import annotations

import itertools
from typing import Any

from tilec.ir import (
    TRUE,
    Alloc,
    Barrier,
    Block,
    Buffer,
    Builder,
    Expr,
    For,
    If,
    Let,
    Op,
    Scope,
    Store,
    Var,
    While,
    boolean,
    call,
    const,
    find,
    select,
    substitute,
)


def in_lockstep(op: Op) -> list[Op]:
    build = Builder(op.location)
    _run(build, (op,), TRUE)
    return list(build.finish())


def _run(build: Builder, block: Block, active: Expr) -> None:
    block = _with_lasting_values(build, block)
    for has_barrier, ops in itertools.groupby(block, lambda op: bool(find(op, Barrier))):
        if not has_barrier:
            with build.when(active):
                build.emit(*ops)
            continue
        for op in ops:
            if isinstance(op, If):
                taken = build.let(call("and", active, op.condition), "taken")
                _run(build, op.then, taken)
                _run(build, op.otherwise, call("and", active, call("not", taken)))
            elif isinstance(op, While):
                _loop(build, op.condition, op.body, active)
            elif isinstance(op, For):
                zero = const(0, op.var.dtype)
                start, stop, step = (select(active, bound, zero) for bound in (op.start, op.stop, op.step))
                counter, stop, step = build.variable(op.var.name, start), build.let(stop), build.let(step)
                more = select(step > 0, counter.load() < stop, counter.load() > stop)
                _loop(
                    build, more, (Let(op.var, counter.load()), *op.body, Store(counter, counter.load() + step)), active
                )
            else:
                build.emit(op)


def _loop(build: Builder, condition: Expr, body: Block, active: Expr) -> None:
    going, any_going = build.variable("going", active), build.variable("any_going", TRUE)

    def vote() -> None:
        build.store(going, call("and", going.load(), condition))
        build.emit(Barrier(vote=going.load(), any_voted=(result := Var("", boolean))))
        build.store(any_going, result)

    vote()
    with build.repeat_while(any_going.load()):
        _run(build, body, going.load())
        vote()


def _with_lasting_values(build: Builder, block: Block) -> Block:
    """The block is about to be cut into several, so declare its values ahead of them all, as variables."""
    ops: list[Op] = []
    loads: dict[Any, Any] = {}
    for original in block:
        op = substitute(original, loads)
        if isinstance(op, Alloc):
            build.emit(op)
            continue
        ops.append(op)
        for var in () if op.blocks else op.defined:
            assert isinstance(var, Var)
            build.emit(Alloc(kept := Buffer(var.name, var.dtype, (), Scope.LOCAL)))
            ops.append(Store(kept[()], ops.pop().value if isinstance(op, Let) else var))  # type: ignore[attr-defined]
            loads[var] = kept[()].load()
    return tuple(ops)
