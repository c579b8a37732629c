"""Where the gradient of each active value is kept, and the two things that are done to one.

Reading a value *adds* to its gradient. Writing a value *consumes* its gradient: takes it, and leaves zero for whatever
was there before. Where several threads may reach one element, the first is an atomic add and the second an atomic
exchange, so that of all the threads that stored the same value exactly one gets its gradient.

A variable's gradient is an expression for as long as it stays within one block, and a local cell once it does not.
Every thread has its own, and what counts is their sum. Gradients of narrow floats are kept in float32.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from tilec import ir
from tilec.analysis.accesses import Axis, Pattern
from tilec.analysis.ranges import Facts
from tilec.autodiff.effects import is_global, is_local
from tilec.autodiff.ownership import one_per_point, owners
from tilec.autodiff.prune import is_whole

LONGEST_UNROLL = 32
LONGEST_SUM = 60  # nodes of an expression for a variable's gradient, beyond which it is worked out so far


def gradient_type(dtype: ir.DType) -> ir.DType:
    return dtype if dtype.size >= 4 else ir.f32


def gradient_name(name: str) -> str:
    return f"d_{name}" if name else ""


def new_buffer(build: ir.Builder, name: str, dtype: ir.DType, shape: Sequence[int], local: bool = False) -> ir.View:
    if local:
        return build.alloc(name, dtype, shape, ir.Scope.LOCAL).whole()
    return build.alloc(name, dtype, shape or (1,), ir.Scope.FRAGMENT).whole().reshape(shape)


@contextmanager
def each_element(build: ir.Builder, view: ir.View) -> Iterator[tuple[ir.Expr, ...]]:
    """A parallel loop over a tile, or each thread's own loops over its local buffer."""
    if not is_local(view.buffer):
        with build.parallel(view.shape) as axes:
            yield axes
        return
    with ExitStack() as loops:
        loop = build.unrolled if view.size <= LONGEST_UNROLL else build.loop
        yield tuple(loops.enter_context(loop(extent)) for extent in view.shape)


def assign(build: ir.Builder, target: ir.View, source: ir.View | int) -> None:
    if isinstance(source, ir.View) and not is_local(target.buffer):
        build.copy(source, target)
        return
    with each_element(build, target) as at:
        build.store(target[at], source[at].load() if isinstance(source, ir.View) else source)


class Gradients:
    def __init__(
        self,
        build: ir.Builder,
        kernel: ir.Kernel,
        active: set[ir.Leaf],
        arrays: Mapping[ir.Buffer, ir.Buffer],
        symbols: set[ir.Leaf],
        longest_sum: float = LONGEST_SUM,
        private: Container[ir.Buffer] = (),
    ) -> None:
        self.build, self.kernel, self.active, self.symbols = build, kernel, active, symbols
        self.longest_sum = longest_sum
        self.private = private  # arrays of which each element is known to have one writer
        self.facts = Facts()
        self.facts.learn(kernel.body)
        self.buffers = dict(arrays)
        self.sums: dict[ir.Var, ir.Expr] = {}
        self.cells: dict[ir.Var, ir.View] = {}
        self.zeros: set[ir.Buffer] = set()  # the gradients that nothing has been added to yet
        self.owned: set[ir.Buffer] | None = None  # within a parallel loop, the buffers whose elements it deals out

    # Variables.

    def add_to_variable(self, value: ir.Expr, amount: ir.Expr) -> None:
        if not isinstance(value, ir.Var) or value not in self.active:
            return
        amount = ir.cast(amount, gradient_type(value.dtype))
        if cell := self.cells.get(value):
            self.build.store(cell, cell.load() + amount)
        else:
            total = self.sums[value] + amount if value in self.sums else amount
            self.sums[value] = self.build.let(total) if total.length > self.longest_sum else total

    def open_cell(self, var: ir.Var) -> None:
        if var not in self.cells:
            initial = self.sums.pop(var, ir.const(0, gradient_type(var.dtype)))
            self.cells[var] = self.build.variable(gradient_name(var.name or "value"), initial)

    def take_variable(self, var: ir.Var) -> ir.Expr | None:
        total = self.cells.pop(var).load() if var in self.cells else self.sums.pop(var, None)
        return None if total is None else self.build.let(total, gradient_name(var.name))

    # Buffers.

    def open(self, buffer: ir.Buffer, local: bool) -> None:
        scope = ir.Scope.LOCAL if local else ir.Scope.FRAGMENT
        name = gradient_name(buffer.name or "tile")
        self.buffers[buffer] = gradient = self.build.alloc(name, gradient_type(buffer.dtype), buffer.shape, scope)
        assign(self.build, gradient.whole(), 0)
        self.zeros.add(gradient)

    def of(self, view: ir.View) -> ir.View:
        """The same elements of the gradient. A global one is always bounded, as it may be empty."""
        gradient = self.buffers[view.buffer]
        bounded = is_global(gradient) or view.padding is not None
        return ir.View(gradient, view.shape, view.indices, ir.const(0, gradient.dtype) if bounded else None)

    def add_to_element(self, element: ir.View, amount: ir.Expr) -> None:
        if element.buffer not in self.active:
            return
        target = self.of(element)
        amount = ir.cast(amount, target.dtype)
        if is_local(target.buffer) or (element.buffer in (self.owned or ()) and not is_global(target.buffer)):
            self.build.store(target, target.load() + amount)
        elif self.owned is not None:
            self.build.emit(ir.Atomic("add", target, (amount,)))
        else:
            # A value that the whole block shares has its gradient in one thread; the others need not queue up.
            with self.build.when(ir.call("ne", amount, 0)):
                self.build.emit(ir.Atomic("add", target, (amount,)))

    def consume_element(self, element: ir.View) -> ir.Expr:
        target = self.of(element)
        if self.owned is not None:
            alone = element.buffer in self.owned
        elif element.buffer in self.private:
            alone = True
        else:
            alone = is_global(target.buffer) and self.has_one_writer(element, {ir.THREAD: self.kernel.block_dim})
        if not alone and not is_local(target.buffer):
            return self.build.atomic("exchange", target, 0)
        seed = self.build.let(target.load())
        self.build.store(target, 0)
        return seed

    def has_one_writer(self, view: ir.View, axes: Mapping[ir.Var, int]) -> bool:
        """Whether the threads and blocks that write a global view all have elements of their own."""
        accesses = ir.accesses_in(self.kernel.body)
        writes = [access.view for access in accesses if access.writes and access.buffer is view.buffer]
        if any(write.shape != view.shape for write in writes):
            return False
        grid = zip(self.kernel.blocks, self.kernel.grid, strict=True)
        blocks = {block for block, extent in grid if ir.constant_of(extent) != 1}
        if owners(writes, blocks, axes, self.symbols.__contains__, self.facts) != blocks:
            return False
        if ir.THREAD in axes:
            return one_per_point(writes, axes, {*self.symbols, *self.kernel.blocks}.__contains__, self.facts)
        return True

    # Tiles.

    def is_injective(self, view: ir.View) -> bool:
        return one_per_point([view], dict(zip(ir.AXES, view.shape, strict=False)), lambda _: True, self.facts)

    def add_to_tile(self, view: ir.View, amount: ir.View) -> None:
        """What a broadcast repeats is summed first. Any other view that repeats elements takes atomics."""
        if view.buffer not in self.active:
            return
        target, pattern = self.of(view), Pattern.of(view, self.facts)
        repeated = tuple(axis for axis, n in enumerate(view.shape) if n > 1 and pattern.ignores(Axis.of(ir.AXES[axis])))
        if repeated:
            kept = [axis for axis in range(len(view.shape)) if axis not in repeated]
            target = target.remap(
                [view.shape[axis] for axis in kept],
                lambda *at: [at[kept.index(axis)] if axis in kept else 0 for axis in range(len(view.shape))],
            )
            total = new_buffer(self.build, "total", gradient_type(target.dtype), target.shape)
            self.build.emit(ir.Reduce((amount,), (total,), repeated, ir.Combiner.of("add", total.dtype)))
            amount = total
        if self.may_overwrite(target):
            assign(self.build, target, amount)
            return
        plain = not is_global(target.buffer) and self.is_injective(target)
        with self.build.parallel(target.shape) as at:
            value = ir.cast(amount[at].load(), target.dtype)
            if plain:
                self.build.store(target[at], target[at].load() + value)
            else:
                self.build.emit(ir.Atomic("add", target[at], (value,)))

    def may_overwrite(self, target: ir.View) -> bool:
        """Whether adding to this part of a gradient is the same as writing it, which the caller then does."""
        untouched = target.buffer in self.zeros
        self.zeros.discard(target.buffer)
        return untouched and is_whole(target)

    @contextmanager
    def consume_tile(self, view: ir.View, sources: Sequence[ir.View] = ()) -> Iterator[ir.View]:
        """The gradient of what an op wrote, to be added to those of its `sources`."""
        target = self.of(view)
        alone = is_local(target.buffer) or self.is_injective(view)
        if alone and is_global(target.buffer):
            alone = self.has_one_writer(view, dict(zip(ir.AXES, view.shape, strict=False)))
        if alone and not is_global(target.buffer) and all(source.buffer is not view.buffer for source in sources):
            yield target
            assign(self.build, target, 0)
            return
        name = gradient_name(view.buffer.name)
        seed = new_buffer(self.build, name, gradient_type(view.dtype), view.shape, is_local(target.buffer))
        if alone:
            assign(self.build, seed, target)
            assign(self.build, target, 0)
        else:
            with self.build.parallel(view.shape) as at:
                self.build.store(seed[at], self.build.atomic("exchange", target[at], 0))
        yield seed
