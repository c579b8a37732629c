"""Python's meaning under run-time control flow, whose statements are evaluated only once.

A name that holds scalars is given a variable where it needs one; see `scoping.py`. Nothing else can vary at run time,
so it is an error to carry a tile round a loop, or to change a list in a branch.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from tilec.diagnostics import CompileError, Location
from tilec.frontend import UNBOUND, Arm, Loop, Unavailable, current, is_scalar
from tilec.frontend.evaluator.statements import Frame
from tilec.frontend.names import assigned_in, bindings_of, read_in
from tilec.frontend.snapshot import Place, Snapshot, same
from tilec.frontend.vocabulary import vocabulary_of
from tilec.tilelang.language.syntax import scoping
from tilec.tilelang.language.syntax.scoping import Again, Junction, Places, Plan, Undecided, alternatives, common_type
from tilec.tilelang.language.values.scalars import Arithmetic
from tilec.tilelang.language.values.tensors import Tensor

PARALLEL_INDEX = Unavailable("what T.Parallel leaves in its targets, as it has no last iteration")


@dataclass(eq=False)
class Block:
    """An open branch, loop or conditional expression."""

    node: ast.AST
    frame: Frame
    level: int  # of its frame, outside it
    snapshot: Snapshot | None = None  # of the Python objects that it may change, if what it does now is uncertain
    before: dict[str, Any] = field(default_factory=dict)  # of a loop: what the names that it binds held on entry
    read: set[str] = field(default_factory=set)  # those of them that an iteration read before it bound them
    variables: dict[str, Places] = field(default_factory=dict)  # those of them that it carries
    continued: list[dict[str, Any]] = field(default_factory=list)  # the rest, on each way to the next iteration
    broken: list[dict[str, Any]] = field(default_factory=list)  # and on each way out of the loop
    is_rolled: bool = False
    is_ordered: bool = True

    @property
    def location(self) -> Location:
        return self.frame.function.locate(self.node, self.frame.caller)

    def carrying(self, name: str) -> Junction:
        return Junction(self.location, name, common_type(alternatives([self.before[name]])) or ())

    def watch(self) -> None:
        words = vocabulary_of(self.node)
        roots = {name: self.frame.scope.lookup(name) for name in words.names}
        self.snapshot = Snapshot(roots, version_of, words, draws=True)


def version_of(tensor: Any) -> Any:
    return None if tensor.is_inference() else tensor._version


class ControlFlow(Arithmetic):
    """The part of the dialect that takes names across branches and loops."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.blocks: list[Block] = []

    @contextmanager
    def controlling(self, node: ast.AST, loop: Loop | None = None) -> Iterator[None]:
        frame = current().frame
        block = Block(node, frame, frame.level, is_rolled=loop is not None or isinstance(node, ast.While))
        if isinstance(node, ast.For | ast.While):
            block.is_ordered = loop is None or loop.ordered
            self._enter_loop(block, node)
        if block.is_rolled or not isinstance(node, ast.For):
            block.watch()
        self.blocks.append(block)
        try:
            yield
            self.after_statement()
        finally:
            self.blocks.pop()
        if isinstance(node, ast.For | ast.While):
            self._leave_loop(block, node)

    def _require(self, name: str, junctions: Sequence[Junction], values: Sequence[Any]) -> None:
        if self.plan.extend(junctions, values):
            message = f"`{name}` varies at run time, in a function that also changes Python objects outside itself"
            hint = f"declare `{name} = T.alloc_var(dtype, init)`"
            raise Again(CompileError(message, junctions[0].statement, hint=hint))

    def note_read(self, name: str, held: Any) -> None:
        for block in self.blocks:
            if held is block.before.get(name, UNBOUND):
                block.read.add(name)
        if isinstance(held, Undecided) and held.junctions:
            self._require(name, held.junctions, held.values)

    # Branches.

    def carry(self, name: str, held: Any, *, rebound: bool, loop: bool) -> Any:
        return held

    def merge(self, name: str, arms: Sequence[Arm]) -> Any:
        values, junction = [arm.held for arm in arms], Junction(self.blocks[-1].location, name)
        if junction not in self.plan.types or (types := common_type(values)) is None:
            return self._meet(name, values, junction)
        places = scoping.allocate(name, types)
        for arm in arms:
            self.note_read(name, arm.held)
            with arm.resumed():
                scoping.store((places, arm.held))
        return scoping.load(places)

    def _meet(self, name: str, values: Sequence[Any], junction: Junction | None) -> Any:
        """A Python value stays what it is if the other ways agree, or leave the name unbound."""
        frame = current().frame
        bound = [value for value in values if value is not UNBOUND and type(value) is not Unavailable]
        if bound and not isinstance(bound[0], Undecided) and all(same(bound[0], value) for value in bound):
            if len(bound) == len(values) > 1:
                return bound[0]
            has_another = frame.rolled and len(bindings_of(name, *frame.function.body)) > 1  # from an earlier iteration
            if not scoping.is_symbolic(bound[0]) and not (has_another and len(bound) < len(values)):
                return bound[0]
        return scoping.undecided(name, values, junction)

    # Loops.

    def _enter_loop(self, block: Block, node: ast.For | ast.While) -> None:
        names, live = block.frame.scope.names, block.frame.function.liveness.at_head[node]
        targets = assigned_in([node.target]) if isinstance(node, ast.For) else []
        for name in assigned_in([node]):
            if name in live and name not in targets:
                block.before[name] = names.get(name, UNBOUND)
                if self.plan.types and (types := self.plan.types.get(block.carrying(name))):
                    if isinstance(node, ast.While) and name in assigned_in([node.test]):
                        message = f"`{name}` varies in this loop, so its condition can't assign it"
                        raise CompileError(message, block.location, hint="assign it before the loop and in the body")
                    self.note_read(name, block.before[name])
                    block.variables[name] = scoping.allocate(name, types)
                    scoping.store((block.variables[name], names[name]))
                    names[name] = scoping.load(block.variables[name])

    def start_iteration(self) -> None:
        block = self.blocks[-1]
        self._meet_ways(block, block.continued)
        block.continued = []
        for name, places in block.variables.items():
            block.frame.scope.names[name] = self.settle(scoping.load(places), name)

    def finish_iteration(self, is_last: bool) -> None:
        block = next(block for block in reversed(self.blocks) if isinstance(block.node, ast.For | ast.While))
        held = {name: block.frame.scope.names.get(name, UNBOUND) for name in block.before}
        (block.broken if is_last else block.continued).append(held)
        for name in block.variables:
            self.note_read(name, held[name])
            if common_type([block.before[name], held[name]]) is None:
                self._refuse_carrying(block, name, alternatives([block.before[name], held[name]]))
            self._require(name, [block.carrying(name)], [held[name]])
        scoping.store(*((places, held[name]) for name, places in block.variables.items()))

    def _meet_ways(self, block: Block, ways: Sequence[dict[str, Any]]) -> None:
        for name in block.before.keys() - block.variables.keys() if len(ways) > 1 else ():
            values = [names[name] for names in ways]
            if not all(same(values[0], value) for value in values):
                is_possible = block.is_ordered and common_type(alternatives([block.before[name], *values]))
                met = self._meet(name, values, block.carrying(name) if is_possible else None)
                block.frame.scope.names[name] = met

    def _leave_loop(self, block: Block, node: ast.For | ast.While) -> None:
        names = block.frame.scope.names
        if block.is_rolled:
            for name in sorted(block.read - block.variables.keys()):
                self._carry(block, node, name)
            for name in assigned_in([node.target]) if isinstance(node, ast.For) else ():
                ended = scoping.undecided(name, [UNBOUND if block.is_ordered else PARALLEL_INDEX], None)
                names[name] = replace(ended, hint=f"keep `{name}` in another name, which has a value before the loop")
        self._meet_ways(block, [block.before] * block.is_rolled + block.continued + block.broken)
        names |= {name: scoping.load(places) for name, places in block.variables.items()}

    def _carry(self, block: Block, node: ast.For | ast.While, name: str) -> None:
        """An iteration has read what `name` held before the loop. The next one must read what this one leaves in it."""
        first, ends = block.before[name], [names[name] for names in block.continued]
        if all(same(first, value) or _merely_shadows(value, first) for value in alternatives(ends)):
            return
        met = scoping.undecided(name, [first, *ends], block.carrying(name) if block.is_ordered else None)
        if not met.junctions:
            self._refuse_carrying(block, name, met.values)
        # TileLang's reading is no rival where it would be an error, or an endless loop.
        is_plain = name in block.frame.function.liveness.after[node] | read_in(getattr(node, "test", None))
        if scoping.is_symbolic(first) and not is_plain and (statement := _reusing(name, node.body, is_certain=True)):
            message = f"Python starts the next iteration from this `{name}`, but TileLang from the one before the loop"
            hint = (
                f"to carry it, declare `{name} = T.alloc_var(dtype, init)` before the loop; "
                f"to start afresh in each iteration, give this one another name"
            )
            raise CompileError(message, block.frame.function.locate(statement, block.frame.caller), hint=hint)
        self._require(name, met.junctions, met.values)

    def _refuse_carrying(self, block: Block, name: str, values: Sequence[Any]) -> NoReturn:
        location = block.frame.function.locate(bindings_of(name, block.node)[-1], block.frame.caller)
        if common_type(values):
            message = f"`{name}` is read and then rebound in T.Parallel, whose iterations have no order"
            hint = (
                "to accumulate, use a serial loop, a reduction such as T.reduce_sum, or an atomic; "
                "to start afresh in each iteration, give this one another name"
            )
            raise CompileError(message, location, hint=hint)
        message = f"`{name}` is read and then rebound in a run-time loop, whose body is evaluated only once"
        raise CompileError(message, location, hint=scoping.cannot_vary(values))

    # Python's objects.

    def before_statement(self) -> None:
        """An unrolled loop is uncertain only after a `break` or a `continue` that depends on a run-time value."""
        for block in self.blocks:
            if isinstance(block.node, ast.For) and not block.is_rolled:
                if len(block.continued) + len(block.broken) == 0 or block.frame.level == block.level:
                    block.snapshot = None
                elif block.snapshot is None:
                    block.watch()

    def after_statement(self) -> None:
        for block in self.blocks:
            for _, place in block.snapshot.changes() if block.snapshot else ():
                if not _fills_a_cache(place):
                    message = (
                        f"this changes `{place.name}`, a Python object, under the run-time control flow of line "
                        f"{block.location.line}: it would change once, however often the statement runs"
                    )
                    hint = (
                        "keep values that vary in T.alloc_var or T.alloc_local; make a scratch list inside the block; "
                        "or unroll the loop, as `for k in list(range(n))`"
                    )
                    raise CompileError(message, hint=hint)


def _fills_a_cache(change: Place) -> bool:
    """Whether a helper has only added to something that no other code looks at, as it would at a flag."""
    if not (change.is_a_helpers and change.is_first_filled()):
        return False
    return Snapshot({"": current().frames[0].function}, version_of).mentions[change.name] <= 1


def _merely_shadows(value: Any, outer: Any) -> bool:
    """Whether a name is plainly being used for another thing: a parallel index, or a scalar in a tensor's place."""
    return value is PARALLEL_INDEX or (isinstance(outer, Tensor) and is_scalar(value))


def _reusing(name: str, body: Sequence[ast.stmt], is_certain: bool) -> ast.stmt | None:
    """A statement that rebinds `name` for the rest of its block, in every iteration or else from its old value."""
    for position, statement in enumerate(body):
        if isinstance(statement, ast.If | ast.For | ast.While | ast.With):
            for inner in (statement.body, getattr(statement, "orelse", [])):
                if found := _reusing(name, inner, is_certain and not isinstance(statement, ast.If)):
                    return found
        elif name in assigned_in([statement]) and name in read_in(*body[position + 1 :]):
            is_update = isinstance(statement, ast.AugAssign) or name in read_in(statement)
            if is_certain or is_update:
                return statement
    return None
