"""What has been learnt about a program so far, while its function is being evaluated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import current
from tilec.tilelang.language.values.algebra import Algebra

WSID = "tl.ws_op_id"  # names a statement for its kernel's schedule
Annotations: TypeAlias = Mapping[str, Any] | None  # the user's, on a tile op or a loop


class OutsideProgramError(CompileError):
    """A builtin was called by plain Python, and not from a function that is being compiled."""


class ReachedKernel(BaseException):
    """Ends a survey: the evaluation that only learns an eager function's parameters."""


@dataclass
class Launch:
    """The open `T.Kernel`."""

    grid: tuple[ir.Expr, ...]
    blocks: tuple[ir.Var, ...]
    threads: tuple[int, ...]
    shared_bytes: int = 0
    parallel_depth: int = 0
    annotations: dict[str, Any] = field(default_factory=dict)
    safe_values: dict[ir.Buffer, ir.Expr] = field(default_factory=dict)
    layouts: dict[ir.Buffer, Callable[[ir.View], ir.View]] = field(default_factory=dict)
    rearranged: set[ir.Buffer] = field(default_factory=set)  # the tiles that TileLang would not keep row-major
    requires: list[ir.Expr] = field(default_factory=list)
    is_repeated: dict[ir.Var, bool] = field(default_factory=dict)  # of each expression with effects
    reducers: set[ir.Buffer] = field(default_factory=set)
    owners: dict[ir.Buffer, Callable[[], ir.Ints]] = field(default_factory=dict)  # of fragments with a `T.Fragment`
    agreements: dict[ir.Var, int] = field(default_factory=dict)  # values that so many neighbouring threads share
    cluster: tuple[int, ...] = (1, 1, 1)
    reaches_out: bool = False  # into the shared memory of its cluster's other blocks
    generator: Any = None  # of random numbers
    bound_axes: set[int] = field(default_factory=set)  # of its threads, whose extents a `T.thread_binding` has stated


@dataclass
class Trace:
    name: str
    is_survey: bool = False
    constants: Mapping[str, int] | None = None  # the values of `T.const`, in an eager function
    placeholders: dict[str, ir.Var] = field(default_factory=dict)  # what `T.const` gives during a survey
    undeclared: set[str] = field(default_factory=set)  # the parameters that the body may yet annotate
    params: dict[str, Any] = field(default_factory=dict)  # tensors, pointers and symbols
    null_tests: dict[str, ir.Var] = field(default_factory=dict)  # by a parameter's name: whether the call passes None
    host_mapped: set[str] = field(default_factory=set)  # the parameters that lie in the host's memory
    outputs: list[ir.Buffer] = field(default_factory=list)  # from `T.empty`
    workspaces: list[ir.Buffer] = field(default_factory=list)
    kernels: list[ir.Kernel] = field(default_factory=list)
    checks: list[ir.Op] = field(default_factory=list)  # assertions outside any kernel, for the next one to make
    pass_configs: dict[str, Any] = field(default_factory=dict)
    sources: dict[ir.Snippet, None] = field(default_factory=dict)  # the C++ that has been imported
    algebra: Algebra = field(default_factory=Algebra)
    launch: Launch | None = None
    branches: list[dict[str, ir.Block]] = field(default_factory=list)  # the arms so far of each open `T.If`
    vector_lane: ir.Operand = 0  # the counter of the innermost open `T.vectorized`
    attributes: dict[str, Any] = field(default_factory=dict)  # of the open `T.attr`s

    def restart(self) -> None:
        """Forget what an abandoned evaluation has learnt."""
        vars(self).update(vars(Trace(self.name, self.is_survey, self.constants)))

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)


_ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def trace() -> Trace:
    if (active := _ACTIVE.get()) is None:
        raise OutsideProgramError("this can be used only inside a function under `T.prim_func` or `tilelang.jit`")
    return active


def builder() -> ir.Builder:
    trace()
    return current().build


def launch(what: str) -> Launch:
    if (active := trace().launch) is None:
        raise CompileError(f"{what} must stand inside `with T.Kernel(...)`")
    return active


def is_in_kernel() -> bool:
    active = _ACTIVE.get()
    return active is not None and active.launch is not None


def in_parallel() -> bool:
    active = trace().launch
    return active is not None and active.parallel_depth > 0


def require_block(what: str) -> None:
    """Refuse, within a parallel loop, what the whole block must do together."""
    if launch(what).parallel_depth:
        raise CompileError(f"{what} is done by the whole block, so it can't stand inside T.Parallel")


class _UserKey(str):
    """The key of an annotation that is only shown. It equals no string, so nothing takes it for one of tilec's own."""

    __eq__, __hash__ = object.__eq__, object.__hash__


def _key(key: Any, value: Any) -> Any:
    """Only two of the user's annotations mean anything: a statement's name, and a loop's number of stages."""
    is_understood = key == WSID or (key == "num_stages" and isinstance(value, int) and value >= 0)
    return _UserKey(key) if isinstance(key, str) and not is_understood else key


@contextmanager
def annotated(annotations: Annotations) -> Iterator[None]:
    """Put the user's annotations on each op that one builtin expands into. The op's own come first."""
    block = builder().blocks[-1]
    first = len(block)
    yield
    for position, op in enumerate(block[first:] if annotations else (), first):
        added = {_key(key, value): value for key, value in dict(annotations or {}).items() if key not in op.annotations}
        block[position] = op.replace(annotations={**added, **op.annotations})
