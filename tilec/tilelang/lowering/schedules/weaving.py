"""Write out each role's timetable as IR. Delays are software pipelining: the loop gains a prologue and an epilogue:

for k in range(n)                   for k in range(n + 1)
  scores(k)     delay 0     =>        if k < n: scores(k)
  output(k)     delay 1               if k >= 1: output(k - 1)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.diagnostics import Location
from tilec.targets.target import WARP
from tilec.tilelang.lowering.schedules.description import WSSchedule, WSSync
from tilec.tilelang.lowering.schedules.statements import Source, Statement
from tilec.tilelang.lowering.schedules.timetable import Step, Timetables
from tilec.tilelang.lowering.threads.roles import as_role

Names = dict[Any, Any]  # what stands for each of the source's variables


def weave(source: Source, schedule: WSSchedule, tables: Timetables, location: Location | None) -> ir.Block:
    build = ir.Builder(location)
    weaver = _Weaver(source, schedule, build)
    build.emit(*ir.substitute(tuple(source.declarations), weaver.staged))
    for described in schedule.pipelines:
        barriers = build.alloc(f"{described.name}_barriers", ir.u64, (2, described.depth), ir.Scope.SHARED)
        tiles = tuple(weaver.staged[tile].whole() for tile in described.tiles)
        build.emit(ir.Open(weaver.pipelines[described.name], tiles, (barriers.whole(),)))
    build.emit(ir.Barrier())
    for role, table in tables.items():
        with build.collect() as body:
            weaver.steps(table.steps, {0: {}}, {0: ir.TRUE})
        threads = range(role.warps_lo * WARP, role.warps_hi * WARP)
        build.emit(as_role(role.name, threads, tuple(body)).replace(registers=role.max_nreg))
    return build.finish()


class _Weaver:
    def __init__(self, source: Source, schedule: WSSchedule, build: ir.Builder) -> None:
        self.schedule, self.build = schedule, build
        self.used = {leaf for statement in source.root.descendants() for leaf in statement.uses}
        self.pipelines = {p.name: ir.Pipeline(p.name, p.depth) for p in schedule.pipelines}
        self.staged = {
            tile: tile.replace(shape=(*(p.depth for p in schedule.guarding(tile)), *tile.shape), scope=ir.Scope.SHARED)
            for pipeline in schedule.pipelines
            for tile in pipeline.tiles
        }
        self.stages: dict[str, ir.Expr] = {}  # of the pipelines on which a bracket is open

    def steps(self, steps: list[Step], names: dict[int, Names], is_due: dict[int, ir.Expr]) -> None:
        """Each delay has its own names, and its own test of whether this iteration has work for it."""
        for position, step in enumerate(steps):
            if isinstance(step.entry, Statement):
                self.statement(step, step.entry, names[step.delay], is_due[step.delay])
                continue
            # A wait belongs to the statement that it admits, and a signal to the one that it reports.
            neighbours = steps[position:] if step.entry.opens else steps[position::-1]
            entries = (other.entry for other in neighbours)
            places = (entry.location for entry in entries if isinstance(entry, Statement) and entry.name)
            self.sync(step.entry, is_due[step.delay], next(places, None))

    def sync(self, sync: WSSync, is_due: ir.Expr, location: Location | None) -> None:
        pipeline = self.pipelines[sync.pipeline]
        if sync.opens:
            stage = ir.Var("stage")
            opening = (ir.Acquire if sync.produces else ir.Wait)(pipeline, stage, location=location)
            (self.stages[sync.pipeline],) = self.emit_if(is_due, (opening,), [stage])
        else:
            del self.stages[sync.pipeline]
            self.emit_if(is_due, ((ir.Commit if sync.produces else ir.Release)(pipeline, location=location),), [])

    def statement(self, step: Step, statement: Statement, names: Names, is_due: ir.Expr) -> None:
        fresh = {leaf: leaf.replace() for op in ir.find(statement.ops, ir.Op) for leaf in op.defined}
        ops = ir.rewrite(ir.substitute(statement.ops, names | fresh), self.at_stage)
        if statement.children is not None:
            ops = self.loop(ops[0], step.steps, names | fresh, statement.ops[0].defined)
        guards = () if statement.is_pure else (is_due, *ir.substitute(statement.guards, names))
        lasting = [var for var in statement.bound if var in self.used]
        values = self.emit_if(ir.all_of(guards), ops, [fresh[var] for var in lasting])
        names.update(zip(lasting, values, strict=True))

    def loop(self, loop: ir.Op, steps: list[Step], names: Names, counters: list[ir.Leaf]) -> ir.Block:
        latest = max((step.delay for step in steps), default=0)
        by_delay, is_due = {0: dict(names)}, {0: ir.all_of(())}
        with self.build.collect() as ops:
            if latest and isinstance(loop, ir.For):
                var, stop = loop.var, self.build.let(loop.stop, "steps")
                for delay in range(latest + 1):
                    by_delay[delay] = names | dict.fromkeys(counters, var - delay)
                    is_due[delay] = ir.all_of([var >= delay] * (delay > 0) + [var - delay < stop] * (delay < latest))
                loop = loop.replace(stop=stop + latest)
            with self.build.collect() as body:
                self.steps(steps, by_delay, is_due)
            self.build.emit(loop.replace(body=tuple(body)))
        return tuple(ops)

    def emit_if(self, condition: ir.Expr, ops: ir.Block, lasting: Sequence[Any]) -> list[ir.Expr]:
        """Emit the ops under the condition. Returns what stands for each of their `lasting` variables afterwards."""
        build = self.build
        if condition == ir.TRUE:
            build.emit(*ops)
            return list(lasting)
        kept = [build.variable("", ir.const(0, var.dtype)) for var in lasting]
        body = (*ops, *map(ir.Store, kept, lasting))
        previous = build.blocks[-1][-1] if build.blocks[-1] else None
        if isinstance(previous, ir.If) and previous.condition == condition:
            build.blocks[-1][-1] = previous.replace(then=previous.then + body)
        else:
            build.emit(ir.If(condition, body))
        return [build.let(place.load(), var.name) for place, var in zip(kept, lasting, strict=True)]

    def at_stage(self, node: Any) -> Any:
        if not isinstance(node, ir.View) or node.buffer not in self.staged:
            return node
        stages = (self.stages.get(pipeline.name, ir.const(0)) for pipeline in self.schedule.guarding(node.buffer))
        return node.replace(buffer=self.staged[node.buffer], indices=(*stages, *node.indices))
