"""What a `for` can iterate at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from tilec import ir
from tilec.frontend import Loop, current, fault
from tilec.tilelang.language.builtins.structure.frames import repeated
from tilec.tilelang.language.builtins.tiles.reducers import reduce_in_registers
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.layouts import Fragment
from tilec.tilelang.language.values.scalars import as_constant, as_extent, as_index, describe, show_shape, wrap
from tilec.tilelang.language.values.trace import (
    Annotations,
    annotated,
    builder,
    in_parallel,
    launch,
    require_block,
    trace,
)
from tilec.tilelang.lowering.folds import gather_folds
from tilec.tilelang.lowering.races import settle_races
from tilec.tilelang.lowering.threads.layouts import LOOP_LAYOUT

GROUP = "Loops"


class RunTimeLoop(Loop):
    """The subject of a `for`; or of a `with`, which works in a plain helper function too."""

    def __enter__(self) -> Any:
        self._frame = self._as_frame()
        return self._frame.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._frame.__exit__(*exception)

    @contextmanager
    def _as_frame(self) -> Iterator[Any]:
        with self.open([]) as indices:
            with repeated("a loop's `with`") as ops:
                yield indices
            builder().emit(*ops)

    def __iter__(self) -> Iterator[Any]:
        hint = "a helper function that holds such a loop needs `@T.macro`"
        raise fault(TypeError, "a run-time loop can only be the subject of a `for` statement in a kernel", hint=hint)


def _targets(names: Sequence[str], count: int) -> Sequence[str]:
    return names if len(names) == count else ir.AXIS_NAMES[:count]


def one_or_many(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


class Serial(RunTimeLoop, Sequence[int]):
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
            RunTimeLoop.__iter__(self)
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
            trace().algebra.learn_range(var, start, stop, step)
            yield wrap(var)


class Vectorized(Serial):
    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        outer = trace().vector_lane
        with super().open(names) as lane:
            trace().vector_lane = lane.expr
            yield lane
        trace().vector_lane = outer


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
    return Vectorized(start, stop, None, annotations, unroll=True)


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
    """A serial loop whose copies may run ahead, into several versions of their tiles. `num_stages` is a hint."""
    require_block("T.Pipelined")
    hints = {} if num_stages is None else {"num_stages": as_constant(num_stages, "`num_stages`")}
    if hints.get("num_stages", 0) < 0:
        raise ValueError(f"`num_stages` can't be negative, but it is {num_stages}")
    return Serial(start, stop, None, annotations, **hints)


@builtin(GROUP, name="grid")
class Grid(RunTimeLoop):
    """Nested serial loops, one for each extent."""

    def __init__(self, *extents: Any, **hints: Any) -> None:
        self.loops = [Serial(extent, None, None, **hints) for extent in extents]

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with ExitStack() as stack:
            pairs = zip(self.loops, _targets(names, len(self.loops)), strict=True)
            yield one_or_many([stack.enter_context(loop.open([name])) for loop, name in pairs])


@builtin(GROUP)
class Parallel(RunTimeLoop):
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
        if not extents:
            raise TypeError("T.Parallel needs at least one extent")
        self.extents, self.annotations = extents, annotations
        self.shape = [as_extent(extent, "the extent of a loop") for extent in extents]
        self.layout = (annotations or {}).get("parallel_loop_layout", loop_layout)
        if self.layout is not None and not isinstance(self.layout, Fragment):
            raise TypeError(f"`loop_layout` must be a T.Fragment, but it is {describe(self.layout)}")

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        opened, build = launch("T.Parallel"), builder()
        if in_parallel():
            with Grid(*self.extents, nested_parallel=True).open(names) as indices:
                yield indices
            return
        opened.parallel_depth += 1
        axes = tuple(map(ir.Var, _targets(names, len(self.shape))))
        with build.collect() as ops:
            for axis, extent in zip(axes, self.shape, strict=True):
                trace().algebra.learn_range(axis, 0, extent)
            yield one_or_many([wrap(axis) for axis in axes])
        opened.parallel_depth -= 1
        if any(isinstance(extent, int) and extent <= 0 for extent in self.shape):
            return
        body = gather_folds(tuple(ops))
        loop = ir.Parallel(axes, tuple(self.shape), body, location=build.location)  # type: ignore[arg-type]
        is_static = all(isinstance(extent, int) for extent in self.shape)
        loop = _fuse(loop) if is_static else loop
        if self.layout is not None:
            if loop.shape != self.layout.extents:
                shapes = f"{show_shape(self.layout.extents)}, but the loop has {show_shape(loop.shape)}"
                raise ValueError(f"`loop_layout` is for the shape {shapes}")
            loop = loop.replace(annotations={LOOP_LAYOUT: self.layout.owners})
        with annotated(self.annotations):
            bodies, folded = settle_races(loop)
            if not is_static:
                with build.parallel(loop.shape, [axis.name for axis in axes]) as dealt:
                    build.blocks[-1] += ir.substitute(bodies[0], dict(zip(axes, dealt, strict=True)))
                return
            reduce_in_registers(loop.replace(body=bodies[0]), folded)
            build.emit(*ir.clone(tuple(loop.replace(body=body) for body in bodies[1:])))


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


@builtin(GROUP, "break_loop")
def loop_break() -> NoReturn:
    """The same as `break`."""
    trace()
    current().frame.break_loop()
