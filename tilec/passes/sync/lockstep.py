"""Run divergent control flow in lockstep, so that every thread reaches the barriers within it.

                                  taken = thread < 32
    if thread < 32                if taken: s[thread] = x
      s[thread] = x       =>      barrier
      barrier                     if taken: y = s[0]
      y = s[0]

A loop goes on, in all threads, for as long as any of them has an iteration left.
"""

from __future__ import annotations

import itertools
from typing import Any

from tilec import ir

PARTLY_REACHED = "only some threads reach `{}`, whose barrier would be taken for the one at which the others wait\n"


def meets_block(op: ir.Op) -> bool:
    """Whether it is foreign code with a barrier, which the hardware does not tell from tilec's own."""
    return isinstance(op, ir.Foreign) and op.effects.convergence >= ir.Convergence.BLOCK


def in_lockstep(op: ir.Op) -> list[ir.Op]:
    build = ir.Builder(op.location)
    _run(build, (op,), ir.TRUE)
    return list(build.finish())


def _run(build: ir.Builder, block: ir.Block, active: ir.Expr) -> None:
    block = _with_lasting_values(build, block)
    for has_barrier, ops in itertools.groupby(block, _has_barrier):
        if not has_barrier:
            with build.when(active):
                build.emit(*ops)
            continue
        for op in ops:
            if isinstance(op, ir.If):
                taken = build.let(ir.call("and", active, op.condition), "taken")
                _run(build, op.then, taken)
                _run(build, op.otherwise, ir.call("and", active, ir.call("not", taken)))
            elif isinstance(op, ir.While):
                _loop(build, op.condition, op.body, active)
            elif isinstance(op, ir.For):
                zero = ir.const(0, op.var.dtype)
                start, stop, step = (ir.select(active, bound, zero) for bound in (op.start, op.stop, op.step))
                counter, stop, step = build.variable(op.var.name, start), build.let(stop), build.let(step)
                more = ir.select(step > 0, counter.load() < stop, counter.load() > stop)
                body = (ir.Let(op.var, counter.load()), *op.body, ir.Store(counter, counter.load() + step))
                _loop(build, more, body, active)
            elif meets_block(op):
                _run_in_all_or_none(build, op, active)
            else:
                build.emit(op)


def _has_barrier(op: ir.Op) -> bool:
    return bool(ir.find(op, ir.Barrier)) or any(map(meets_block, ir.find(op, ir.Foreign)))


def _run_in_all_or_none(build: ir.Builder, op: Any, active: ir.Expr) -> None:
    comes, stays = ir.Var("any_comes", ir.boolean), ir.Var("any_stays", ir.boolean)
    build.emit(ir.Barrier(vote=active, any_voted=comes), ir.Barrier(vote=ir.call("not", active), any_voted=stays))
    with build.when(ir.all_of([comes, stays, ir.call("eq", ir.THREAD, 0)])):
        build.emit(ir.Print(PARTLY_REACHED.format(op.function.replace("%", "%%")), location=op.location))
        build.emit(ir.Intrinsic("tc::trap", location=op.location))
    if op.result is not None:
        result, op = op.result, op.replace(result=op.result.replace())
        kept = build.variable("", ir.const(0, result.dtype))
    with build.when(ir.call("and", comes, ir.call("not", stays))):
        build.emit(op, *() if op.result is None else [ir.Store(kept, op.result)])
    build.emit(*() if op.result is None else [ir.Let(result, kept.load())])


def _loop(build: ir.Builder, condition: ir.Expr, body: ir.Block, active: ir.Expr) -> None:
    going, any_going = build.variable("going", active), build.variable("any_going", ir.TRUE)

    def vote() -> None:
        build.store(going, ir.call("and", going.load(), condition))
        build.emit(ir.Barrier(vote=going.load(), any_voted=(result := ir.Var("", ir.boolean))))
        build.store(any_going, result)

    vote()
    with build.repeat_while(any_going.load()):
        _run(build, body, going.load())
        vote()


def _with_lasting_values(build: ir.Builder, block: ir.Block) -> ir.Block:
    """The block is about to be cut into several, so declare its values ahead of them all, as variables."""
    ops: list[ir.Op] = []
    loads: dict[Any, Any] = {}
    for original in block:
        op = ir.substitute(original, loads)
        if isinstance(op, ir.Alloc):
            build.emit(op)
            continue
        ops.append(op)
        for var in () if op.blocks else op.defined:
            assert isinstance(var, ir.Var)
            build.emit(ir.Alloc(kept := ir.Buffer(var.name, var.dtype, (), ir.Scope.LOCAL)))
            ops.append(ir.Store(kept[()], ops.pop().value if isinstance(op, ir.Let) else var))  # type: ignore[attr-defined]
            loads[var] = kept[()].load()
    return tuple(ops)
