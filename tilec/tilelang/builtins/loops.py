"""What a `for` can iterate at run time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.frontend import Loop, current, fault
from tilec.ir.builder import AXIS_NAMES
from tilec.tilelang.builtins.maths import minimum
from tilec.tilelang.builtins.reducers import reduce_in_registers
from tilec.tilelang.builtins.storage import alloc_var
from tilec.tilelang.fragments import refuse_races
from tilec.tilelang.registry import builtin
from tilec.tilelang.scalars import as_constant, as_extent, as_index, wrap
from tilec.tilelang.trace import annotated, builder, in_parallel, launch, require_block, trace
from tilec.tilelang.utils.device import get_num_sms

GROUP = "Loops"
Annotations = Mapping[str, Any] | None


class _RunTimeLoop(Loop):
    def __iter__(self) -> Iterator[Any]:
        hint = "a helper function that holds such a loop needs `@T.macro`"
        raise fault(TypeError, "a run-time loop can only be the subject of a `for` statement in a kernel", hint=hint)


def _targets(names: Sequence[str], count: int) -> Sequence[str]:
    return names if len(names) == count else AXIS_NAMES[:count]


def _one_or_many(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


class Serial(_RunTimeLoop, Sequence[int]):
    """With constant bounds it is also a sequence, for comprehensions, `zip` and the like."""

    def __init__(self, start: Any, stop: Any, step: Any, annotations: Annotations = None, **hints: Any) -> None:
        bounds = (0, start) if stop is None else (start, stop)
        self.bounds = [as_index(bound, "the bound of a loop") for bound in (*bounds, 1 if step is None else step)]
        self.annotations, self.hints = annotations, hints
        if ir.constant_of(self.bounds[2]) == 0:
            raise ValueError("the step of a loop can't be zero")

    @property
    def is_constant(self) -> bool:
        return all(isinstance(bound, ir.Const) for bound in self.bounds)

    def _range(self) -> range:
        if not self.is_constant:
            _RunTimeLoop.__iter__(self)
        return range(*map(ir.constant_of, self.bounds))

    def __iter__(self) -> Iterator[int]:
        return iter(self._range())

    def __len__(self) -> int:
        return len(self._range())

    def __getitem__(self, index: Any) -> Any:
        return self._range()[index]

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        start, stop, step = self.bounds
        (name,) = _targets(names, 1)
        with annotated(self.annotations), builder().loop(stop, name, start=start, step=step, **self.hints) as var:
            if all(isinstance(bound, ir.Const) and bound.value >= 0 for bound in (start, step)):
                trace().algebra.non_negative.add(var)
            yield wrap(var)


def python_range(start: Any, stop: Any = None, step: Any = None, /) -> Serial:
    return Serial(start, stop, step)


@builtin(GROUP, "Serial")
def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Annotations = None) -> Serial:
    """A loop that each thread runs in order, as `range` is."""
    return Serial(start, stop, step, annotations)


@builtin(GROUP, "Unroll")
def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Annotations = None,
) -> Serial:
    """A serial loop that the CUDA compiler is asked to unroll. Given a factor, the CUDA compiler decides."""
    return Serial(start, stop, step, annotations, **({} if unroll_factor else {"unroll": True}))


@builtin(GROUP, "Vectorized")
def vectorized(start: Any, stop: Any = None, *, annotations: Annotations = None) -> Serial:
    """A serial loop over neighbouring elements, which is unrolled."""
    return Serial(start, stop, None, annotations, unroll=True)


@builtin(GROUP, name="Pipelined")
def pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int | None = None,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    annotations: Annotations = None,
) -> Serial:
    """A serial loop whose copies may run ahead, into `num_stages` versions of their tiles. Unset, tilec chooses."""
    require_block("T.Pipelined")
    hints = {} if num_stages is None else {"num_stages": as_constant(num_stages, "`num_stages`")}
    if hints.get("num_stages", 0) < 0:
        raise ValueError(f"`num_stages` can't be negative, but it is {num_stages}")
    return Serial(start, stop, None, annotations, **hints)


@builtin(GROUP, name="grid")
class Grid(_RunTimeLoop):
    """Nested serial loops, one for each extent."""

    def __init__(self, *extents: Any, **hints: Any) -> None:
        self.loops = [Serial(extent, None, None, **hints) for extent in extents]

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with ExitStack() as stack:
            pairs = zip(self.loops, _targets(names, len(self.loops)), strict=True)
            yield _one_or_many([stack.enter_context(loop.open([name])) for loop, name in pairs])


@builtin(GROUP)
class Parallel(_RunTimeLoop):
    """Independent iterations, spread over the threads of the block."""

    ordered = False

    def __init__(
        self,
        *extents: Any,
        coalesced_width: int | None = None,
        loop_layout: Any = None,
        prefer_async: bool | None = None,
        annotations: Annotations = None,
    ) -> None:
        if loop_layout is not None:
            raise UnsupportedError("`loop_layout=` is not supported by tilec, which chooses layouts itself")
        if not extents:
            raise TypeError("T.Parallel needs at least one extent")
        self.extents, self.annotations = extents, annotations
        self.shape = [as_extent(extent, "the extent of a loop") for extent in extents]

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        opened, build = launch("T.Parallel"), builder()
        if in_parallel():
            with Grid(*self.extents, nested_parallel=True).open(names) as indices:
                yield indices
            return
        opened.parallel_depth += 1
        with build.collect() as ops, build.parallel(self.shape, _targets(names, len(self.shape))) as axes:
            trace().algebra.non_negative.update(axes)
            yield _one_or_many([wrap(axis) for axis in axes])
        opened.parallel_depth -= 1
        with annotated(self.annotations):
            for op in ops:
                if isinstance(op, ir.Parallel):
                    refuse_races(fused := _fuse(op))
                    reduce_in_registers(fused)
                else:
                    build.emit(op)


def _fuse(loop: ir.Parallel) -> ir.Parallel:
    """Make one parallel loop of nested ones, if nothing but bindings stands between them."""
    *bindings, inner = loop.body or [None]
    if not (isinstance(inner, ir.For) and inner.annotations.get("nested_parallel") and inner.var.dtype is ir.i32):
        return loop
    extent = ir.constant_of(inner.stop)
    written = {access.buffer for access in inner.accesses() if access.writes}
    movable = all(isinstance(op, ir.Let) and not written & {a.buffer for a in op.accesses()} for op in bindings)
    if not movable or extent is None or extent <= 0:
        return loop
    return _fuse(loop.replace(axes=(*loop.axes, inner.var), shape=(*loop.shape, extent), body=(*bindings, *inner.body)))


def panel_order(tile: Any, domain: Sequence[Any], width: Any) -> list[Any]:
    """The coordinates of the n-th tile, when the last axis is cut into panels. For a 2x3 domain and a width of 2:

    0 1 4
    2 3 5
    """
    *leading, last = domain
    panel_size = math.prod(leading) * width
    first, within = tile // panel_size * width, tile % panel_size
    is_even = isinstance(last, int) and isinstance(width, int) and last % width == 0
    columns = width if is_even else current().dialect.settle(minimum(width, last - first), "panel_width")
    rows = ir.unflatten(as_index(within // columns), [as_extent(extent) for extent in leading])
    return [*map(wrap, rows), first + within % columns]


@builtin(GROUP)
class Persistent(_RunTimeLoop):
    """Worker `index` of `wave_size` takes every `wave_size`-th tile of the domain, walking the last axis in panels."""

    def __init__(
        self,
        domain: Sequence[Any],
        wave_size: Any,
        index: Any,
        group_size: Any = 8,
        num_stages: int = 0,
        *,
        annotations: Annotations = None,
    ) -> None:
        self.domain, self.group_size = list(domain), group_size
        hints = {"num_stages": as_constant(num_stages, "`num_stages`")} if num_stages else {}
        self.tiles = Serial(index, math.prod(self.domain), wave_size, annotations, **hints)

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with self.tiles.open(["tile"]) as tile:
            yield _one_or_many(panel_order(tile, self.domain, self.group_size))


@builtin(GROUP)
class PersistentTileScheduler:
    """`T.Persistent` as an object: `init(worker)`, `valid()`, `next_tile()`, and the variables `m_idx` and `n_idx`."""

    def __init__(
        self, m: Any, n: Any, num_workers: Any = None, swizzle_size: Any = 1, column_major: bool = True, name: str = ""
    ) -> None:
        self._domain, self._width, self._column_major = (m, n), swizzle_size, column_major
        self._workers = get_num_sms() if num_workers is None else num_workers
        self._tile, self.current_iter, self.m_idx, self.n_idx = variables = [alloc_var("int32") for _ in range(4)]
        for variable, own_name in zip(variables, ("tile", "current_iter", "m_idx", "n_idx"), strict=True):
            variable.tensor.buffer.name = f"{name}_{own_name}" if name else own_name

    def coord(self, tile_id: Any) -> tuple[Any, ...]:
        order = slice(None, None, 1 if self._column_major else -1)
        return tuple(panel_order(tile_id, self._domain[order], self._width)[order])

    def valid(self) -> Any:
        return self._tile < math.prod(self._domain)

    def init(self, worker: Any) -> None:
        self._move(worker, 0)

    def next_tile(self) -> None:
        self._move(self._tile + self._workers, self.current_iter + 1)

    def _move(self, tile: Any, iteration: Any) -> None:
        self._tile.store(tile)
        self.current_iter.store(iteration)
        with builder().when(self.valid().expr):
            for variable, value in zip((self.m_idx, self.n_idx), self.coord(self._tile), strict=True):
                variable.store(value)


@builtin(GROUP)
def loop_break() -> NoReturn:
    """The same as `break`."""
    trace()
    current().frame.break_loop()
