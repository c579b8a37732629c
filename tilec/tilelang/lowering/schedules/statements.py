"""The kernel as the schedule sees it: a tree of named statements, whose inner nodes are the loops that are scopes.

row = bx * 64                       (no name: a binding, which goes wherever it is needed)
for k in range(n)   # steps         steps
    if k > 0:                         (no name: taken = k > 0)
        T.copy(...) # load            load, guarded by `taken`
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from tilec import ir
from tilec.diagnostics import Location
from tilec.tilelang.language.values.trace import WSID
from tilec.tilelang.lowering.schedules.description import ScheduleError, WSSchedule, WSScope


class GroupName(str):
    """The id from one `with T.ws_op(...)`, which unlike an annotation's may span lines."""


@dataclass(eq=False)
class Statement:
    name: str
    ops: ir.Block  # of a scope, just its loop without the body
    guards: tuple[ir.Var, ...] = ()  # it runs only if they all hold
    children: list[Statement] | None = None  # of a scope
    is_pure: bool = False  # it only binds values that never change, so any role may repeat it at any time
    position: int = field(default_factory=itertools.count().__next__)  # they are made in the order of the source

    @property
    def location(self) -> Location | None:
        return next((op.location for op in reversed(self.ops) if op.location), None)

    @property
    def title(self) -> str:
        line = f" at line {self.location.line}" if self.location else ""
        return f"`{self.name}`" if self.name else f"the statement{line}"

    @property
    def bound(self) -> list[ir.Var]:
        """The variables that it leaves for later statements."""
        return [leaf for op in self.ops if not op.blocks for leaf in op.defined if isinstance(leaf, ir.Var)]

    @property
    def uses(self) -> set[ir.Leaf]:
        own = ir.defined_in(self.ops)
        return set(ir.find((self.ops, self.guards), ir.Leaf)) - own

    def descendants(self) -> Iterator[Statement]:
        for child in self.children or ():
            yield child
            yield from child.descendants()


class Source:
    def __init__(self, body: ir.Block, schedule: WSSchedule) -> None:
        self.body = body
        self.declarations: list[ir.Op] = []  # they stand ahead of all roles
        self._scopes = {scope.id for scope in schedule.scopes}
        self._written = {access.buffer for access in ir.accesses_in(body) if access.writes}
        self.root = Statement(WSScope.ROOT, (), children=self._parse(body, ()))
        self.named: dict[str, Statement] = {}
        for statement in self.root.descendants():
            if statement.name and self.named.setdefault(statement.name, statement) is not statement:
                raise ScheduleError(f"two statements have the id `{statement.name}`", statement.location)
        if unknown := sorted(self._scopes - {WSScope.ROOT, *self.named}):
            raise ScheduleError(f"the schedule has a scope `{unknown[0]}`, but no loop has that id")
        self._share_allocations()
        declared = {op.buffer for op in self.declarations if isinstance(op, ir.Alloc)}
        for pipeline in schedule.pipelines:
            if strays := [tile for tile in pipeline.tiles if tile not in declared]:
                raise ScheduleError(f"pipeline `{pipeline.name}` holds `{strays[0].name}`, which is not this kernel's")

    def _parse(self, block: ir.Block, guards: tuple[ir.Var, ...]) -> list[Statement]:
        statements: list[Statement] = []
        for key, group in itertools.groupby(block, _group):
            ops = tuple(group)
            name = "" if key is None else str(ops[0].annotations[WSID])
            if not name:
                statements += self._unnamed(ops, guards)
            elif name in self._scopes:
                statements += [*self._unnamed(ops[:-1], guards), self._scope(name, ops[-1], guards)]
            else:
                statements.append(Statement(name, ops, guards, is_pure=all(map(self._is_pure, ops))))
        return statements

    def _is_pure(self, op: ir.Op) -> bool:
        reads = [access.buffer for access in op.accesses()]
        return isinstance(op, ir.Let) and all(b.scope is ir.Scope.GLOBAL and b not in self._written for b in reads)

    def _unnamed(self, ops: ir.Block, guards: tuple[ir.Var, ...]) -> list[Statement]:
        statements: list[Statement] = []
        for before, op in itertools.pairwise((None, *ops)):
            assert op is not None
            starts_variable = isinstance(op, ir.Store) and getattr(before, "buffer", None) is op.target.buffer
            if isinstance(op, ir.Alloc | ir.InitMbarriers):
                self.declarations.append(op)
            elif self._is_pure(op):
                statements.append(Statement("", (op,), is_pure=True))
            elif (isinstance(op, ir.Let) and not op.var.name) or (
                starts_variable and not op.accesses()[-1].buffer.shape
            ):
                statements.append(Statement("", (op,), guards))
            elif isinstance(op, ir.If) and not op.otherwise:
                test = ir.Let(ir.Var("taken", ir.boolean), op.condition, location=op.location)
                statements.append(Statement("", (test,), guards, is_pure=self._is_pure(test)))
                statements += self._parse(op.then, (*guards, test.var))
            elif isinstance(op, ir.If):
                hint = "write two `if`s, or make the whole of it one op with `with T.ws_op(...)`"
                raise ScheduleError("an `if` around the ops of a schedule can't have an `else`", op.location, hint=hint)
            else:
                hint = 'name it with annotations={T.WSID: "id"} or `with T.ws_op("id")`, and give it to a role'
                raise ScheduleError("this statement has no id, so the schedule can't place it", op.location, hint=hint)
        return statements

    def _scope(self, name: str, loop: ir.Op, guards: tuple[ir.Var, ...]) -> Statement:
        is_one_op = loop.annotations.get("unroll") or (isinstance(loop, ir.For) and loop.independent)
        if not isinstance(loop, ir.For | ir.While) or is_one_op:
            message = f"`{name}` is a scope of the schedule, so it must be a serial, Pipelined or `while` loop"
            raise ScheduleError(message, loop.location)
        if isinstance(loop, ir.For) and ir.constant_of(loop.step) != 1:
            raise ScheduleError(f"the loop of scope `{name}` must have a step of 1", loop.location)
        scope = Statement(name, (loop.replace(body=(), annotations={}),), guards)
        scope.children = self._parse(loop.body, ())
        return scope

    def _share_allocations(self) -> None:
        """What one statement allocates and another uses is declared ahead of both."""
        statements = list(self.root.descendants())
        used = {leaf for statement in statements for leaf in statement.uses}
        for statement in statements:
            common = [op for op in statement.ops if isinstance(op, ir.Alloc) and op.buffer in used]
            statement.ops = tuple(op for op in statement.ops if op not in common)
            self.declarations += common


def _group(op: ir.Op) -> Hashable:
    """Neighbouring ops are one statement if one `T.ws_op`, or one builtin's expansion, gave them their id."""
    name = op.annotations.get(WSID)
    if name is None or isinstance(name, GroupName):
        return name and id(name)
    if not isinstance(name, str):
        raise ScheduleError(f"the id of an op must be a string, but it is {name!r}", op.location)
    return name, op.location and op.location.line
