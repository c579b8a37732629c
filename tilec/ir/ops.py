"""What an op is, and the ops that each thread runs by itself. Tile ops are in `tile_ops.py`.

An op declares its fields once. Printing, rewriting, scoping and memory effects all follow from the markers on them:
a pass asks what an op reads, writes or defines, and never needs a list of ops to find out.

Control flow is fully structured: the front end turns `break`, `continue` and early `return` into flags.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from functools import cache
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, get_type_hints

from tilec.diagnostics import CompileError, InternalError, Location
from tilec.ir.dtypes import boolean
from tilec.ir.expr import Expr, Var
from tilec.ir.memory import Buffer, Load, Scope, View
from tilec.ir.node import Leaf, Node, cached_property, each, find, substitute, walk

T = TypeVar("T")


class Mode(Flag):
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()  # the update commutes with other atomic ones
    UPDATE = READ | WRITE


class Marker(Enum):
    DEFINES = auto()
    BODY = auto()


Reads: TypeAlias = Annotated[T, Mode.READ]
Writes: TypeAlias = Annotated[T, Mode.WRITE]
Updates: TypeAlias = Annotated[T, Mode.UPDATE]
Accumulates: TypeAlias = Annotated[T, Mode.UPDATE | Mode.ATOMIC]
Defines: TypeAlias = Annotated[T, Marker.DEFINES]
Block: TypeAlias = "tuple[Op, ...]"
Body: TypeAlias = Annotated[tuple["Op", ...], Marker.BODY]


@dataclass(frozen=True, eq=False)
class Access:
    view: View
    mode: Mode

    @property
    def buffer(self) -> Buffer:
        return self.view.buffer

    @property
    def reads(self) -> bool:
        return self.mode is not Mode.WRITE

    @property
    def writes(self) -> bool:
        return self.mode is not Mode.READ


@dataclass(frozen=True, eq=False)
class Op(Node):
    location: Location | None = field(default=None, kw_only=True)
    annotations: Mapping[str, Any] = field(default_factory=dict, kw_only=True)  # hints, which no result depends on
    no_gradient: bool = field(default=False, kw_only=True)  # what it writes, in its blocks too, counts as a constant
    refusal: CompileError | None = field(default=None, kw_only=True)  # raised if a backward pass turns out to need it

    collective: ClassVar[bool] = False  # the whole thread group runs it together, with the same operands
    observable: ClassVar[bool] = False  # it does something beyond its memory accesses, so it is never dead
    is_landmark = True

    @property
    def _markers(self) -> dict[str, object]:
        kind: Any = type(self)
        return _field_markers(kind)

    @property
    def marks(self) -> dict[str, Any]:
        """Its optional keyword fields: what is known or promised of it. Unlike hints, they must be kept."""
        optional = (item.name for item in dataclasses.fields(self) if item.kw_only and not item.default)
        return {name: getattr(self, name) for name in optional if name != "location"}

    def marked(self, marker: object) -> dict[str, Any]:
        return {name: getattr(self, name) for name, found in self._markers.items() if found is marker}

    @cached_property
    def _named_blocks(self) -> dict[str, Block]:
        return self.marked(Marker.BODY)

    @cached_property
    def blocks(self) -> list[Block]:
        return list(self._named_blocks.values())

    @cached_property
    def operands(self) -> tuple[Any, ...]:
        """The expressions and views that this op uses itself, apart from its blocks."""
        markers = self._markers
        return tuple(value for name, value in self.parts().items() if not isinstance(markers.get(name), Marker))

    @cached_property
    def uses(self) -> list[Leaf]:
        """The variables and buffers in its operands, each as often as it occurs."""
        return find(self.operands, Leaf)

    @cached_property
    def defined(self) -> list[Leaf]:
        """The variables and buffers that this op introduces: for its blocks if it has any, else for what follows."""
        return find(tuple(self.marked(Marker.DEFINES).values()), Leaf)

    def own_accesses(self) -> list[Access]:
        return list(self._own_accesses)

    @cached_property
    def _own_accesses(self) -> list[Access]:
        accesses = [Access(load.source, Mode.READ) for load in find(self.operands, Load)]
        for name, mode in self._markers.items():
            if isinstance(mode, Mode):
                value = getattr(self, name)
                accesses += [Access(view, mode) for view in (value if isinstance(value, tuple) else (value,))]
        return accesses

    def accesses(self) -> list[Access]:
        """Every access to memory, in its blocks too."""
        return self._accesses

    @cached_property
    def _accesses(self) -> list[Access]:
        return self.own_accesses() + [access for block in self.blocks for op in block for access in op.accesses()]

    def map_blocks(self: OpT, change: Any) -> OpT:
        """It is the same op if its blocks hold the same ops, so that what it remembers is kept."""
        blocks = {name: tuple(change(block)) for name, block in self._named_blocks.items()}
        return self if blocks == self._named_blocks else self.replace(**blocks)

    def check(self) -> None:
        """Raise if this op is malformed."""

    def require(self, condition: bool, message: str) -> None:
        if not condition:
            raise InternalError(f"invalid {type(self).__name__}: {message}", self.location)


OpT = TypeVar("OpT", bound=Op)


@cache
def _field_markers(kind: Any) -> dict[str, object]:
    hints = get_type_hints(kind, include_extras=True, localns={"Op": Op, "Layout": Any})
    names = [item.name for item in dataclasses.fields(kind)]
    return {name: hints[name].__metadata__[0] for name in names if hasattr(hints[name], "__metadata__")}


def ops_in(block: Block) -> Iterator[Op]:
    """Every op at any depth, parents first."""
    pending = list(block)[::-1]
    while pending:
        yield (op := pending.pop())
        for inner in reversed(op.blocks):
            pending += reversed(inner)


def rewrite_ops(block: Block, rule: Callable[[Any], Any]) -> Block:
    """As `rewrite`, for a rule that changes only ops. It does not look into their operands."""

    def visit(op: Op) -> Any:
        return rule(op.map_blocks(lambda inner: each(inner, visit)) if op.blocks else op)

    return each(block, visit)


def defined_in(block: Block) -> set[Leaf]:
    """The variables and buffers that its ops introduce, at any depth."""
    return {leaf for op in ops_in(block) for leaf in op.defined}


def accesses_in(block: Block) -> list[Access]:
    return [access for op in block for access in op.accesses()]


def global_modes(block: Block) -> dict[Buffer, Mode]:
    """All that it does to each array. That is atomic only if every access is."""
    modes: dict[Buffer, Mode] = {}
    for access in accesses_in(block):
        if access.buffer.scope is Scope.GLOBAL and modes.setdefault(access.buffer, access.mode) is not access.mode:
            modes[access.buffer] = Mode.UPDATE
    return modes


def clone(block: Block, replacements: Mapping[Any, Any] | None = None) -> Block:
    """A copy that defines fresh variables and buffers, so that it may stand beside the original."""
    fresh = {leaf: leaf.replace() for node in walk(block) if isinstance(node, Op) for leaf in node.defined}
    return substitute(block, {**fresh, **(replacements or {})})


@dataclass(frozen=True, eq=False)
class Alloc(Op):
    """Bring a buffer into being until the end of this block. Its contents are undefined."""

    buffer: Defines[Buffer]

    def check(self) -> None:
        self.require(self.buffer.scope is not Scope.GLOBAL, "global memory comes from the launcher")
        self.require(all(isinstance(n, int) and n > 0 for n in self.buffer.shape), "extents must be positive ints")


@dataclass(frozen=True, eq=False)
class Let(Op):
    var: Defines[Var]
    value: Expr
    bounds: tuple[int, int] | None = field(default=None, kw_only=True)  # where its maker knows more than shows

    def check(self) -> None:
        self.require(self.var.dtype is self.value.dtype, "the variable and its value differ in type")


@dataclass(frozen=True, eq=False)
class Store(Op):
    target: Writes[View]
    value: Expr

    def check(self) -> None:
        self.require(self.target.shape == (), "the target must be one element")
        self.require(self.target.dtype is self.value.dtype, f"{self.value.dtype} stored as {self.target.dtype}")


@dataclass(frozen=True, eq=False)
class Atomic(Op):
    """Update one element atomically. `result` gets its old value, or the padding if it is out of bounds."""

    kind: str  # add, min, max, and, or, xor, exchange; cas takes the expected value first; load takes none
    target: Accumulates[View]
    values: tuple[Expr, ...]
    result: Defines[Var | None] = None

    def check(self) -> None:
        self.require(self.target.shape == (), "the target must be one element")
        self.require(len(self.values) == {"cas": 2, "nibble": 2, "load": 0}.get(self.kind, 1), "wrong number of values")
        self.require(all(value.dtype is self.target.dtype for value in self.values), "types differ")


@dataclass(frozen=True, eq=False)
class If(Op):
    condition: Expr
    then: Body
    otherwise: Body = ()

    def check(self) -> None:
        self.require(self.condition.dtype is boolean, "the condition must be a bool")


@dataclass(frozen=True, eq=False)
class For(Op):
    """Python's `for var in range(start, stop, step)`. The bounds are evaluated once.

    Hints: `unroll` (a bool or a factor), and `num_stages`, the depth of a pipeline over this loop (0 for none).
    """

    var: Defines[Var]
    start: Expr
    stop: Expr
    step: Expr
    body: Body
    # A promise that its step is positive, and that its iterations need no order in global memory.
    independent: bool = field(default=False, kw_only=True)

    def check(self) -> None:
        self.require(self.var.dtype.is_integer, "the loop variable must be an integer")
        bounds = (self.start, self.stop, self.step)
        self.require(all(bound.dtype is self.var.dtype for bound in bounds), "the bounds must have its type")


@dataclass(frozen=True, eq=False)
class While(Op):
    """The condition is evaluated before each iteration. One that takes statements is kept in a local flag."""

    condition: Expr
    body: Body

    def check(self) -> None:
        self.require(self.condition.dtype is boolean, "the condition must be a bool")


@dataclass(frozen=True, eq=False)
class Print(Op):
    """C's printf. Narrow values are widened to int or float first; 64-bit integers need `%lld` or `%llu`."""

    format: str
    values: tuple[Expr, ...] = ()

    observable = True
