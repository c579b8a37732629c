"""What the parts of lowering share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import group_of
from tilec.passes.sync.proxy_fences import hardware_reads_thread_writes
from tilec.targets.target import THREAD_REGISTERS, WARP, Target


class Context:
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        self.thread_copy = target.generation.thread_copy
        self.build, self.facts, self.group_size = ir.Builder(), Facts(kernel), kernel.compute_threads
        self.facts.ranges[ir.THREAD] = (0, kernel.compute_threads - 1)  # the only threads that compute with their index
        self.kernel, self.block = kernel, range(kernel.threads)
        self.threads = self.block  # those of the block that run the code at hand
        self.named_barriers = [self.facts.bounds(op.number) for op in ir.find(kernel.body, ir.NamedBarrier)]
        self.barrier_numbers: dict[range | int, int] = {}  # for each thread group that has needed one
        self.openings = {op.pipeline: op for op in ir.find(kernel.body, ir.Open)}
        self.double_buffered = {op.c.buffer: op for op in ir.find(kernel.body, ir.Gemm) if op.planned.double_buffered}
        self.held: dict[ir.Buffer, list[ir.Buffer]] = {}  # for each of those, the operands of the step that it is owed
        self.remarks: list[ir.Remark] = []
        self.needs_proxy_fence = hardware_reads_thread_writes(kernel.body)
        self.fences_cluster = self.needs_proxy_fence and any(op.tiles for op in ir.find(kernel.body, ir.JoinCluster))
        self.registers = THREAD_REGISTERS  # that each of them may use
        self.is_repeated = False  # whether a loop runs the code at hand again for the same tile of the grid
        self.warp: ir.Expr = ir.THREAD // WARP
        self._counters: set[ir.Expr] = set()
        self._coordinates: dict[ir.Leaf, ir.Expr] = {}  # what `let` has named
        self._arrays: dict[ir.Buffer, ir.Buffer] = {}

    def learn_warp_index(self) -> None:
        """Get it in a way that ptxas can see to be uniform, so that descriptors are worked out in uniform registers."""
        warp, first = ir.Var("warp"), self.threads.start // WARP
        self.facts.ranges[warp] = bounds = (first, first + self.group_size // WARP - 1)
        self.build.emit(ir.Intrinsic("tc::hw::warp_index", (), warp, bounds=bounds))
        self.warp = warp - first

    @contextmanager
    def within(self, role: ir.Role) -> Iterator[None]:
        outer = self.threads, self.group_size, self.warp, self.facts.ranges[ir.THREAD], self.registers
        self.threads, self.group_size, self.warp = group_of(role, self.threads), role.count, ir.THREAD // WARP
        self.facts.ranges[ir.THREAD] = (0, role.count - 1)
        self.facts.learn(role.body)  # again, since what follows from the thread's index has narrowed with it
        self.registers = role.registers or self.registers
        yield
        self.threads, self.group_size, self.warp, self.facts.ranges[ir.THREAD], self.registers = outer

    def constant(self, pipeline: ir.Pipeline, name: str, value: int) -> ir.Named:
        """Where there are several pipelines, each one's constants are named after its first tile."""
        prefix = "".join(f"{tile.buffer.name}_" for tile in self.openings[pipeline].tiles[:1] if len(self.openings) > 1)
        return ir.Named(value, ir.i32, prefix + name)

    def storage(self, buffer: ir.Buffer) -> ir.Buffer:
        """For a fragment, the array of one thread's registers."""
        if buffer.layout is not None and buffer not in self._arrays:
            shape = (buffer.layout.register_count,)
            self._arrays[buffer] = buffer.replace(shape=shape, scope=ir.Scope.LOCAL, layout=None)
        return self._arrays.get(buffer, buffer)

    def register(self, fragment: ir.Buffer, position: Sequence[ir.Expr]) -> ir.View:
        """The register that holds an element, in whichever thread has it."""
        assert fragment.layout is not None
        digits = fragment.layout.registers[::-1]
        values = [position[d.axis] // d.stride % d.extent if d.axis is not None else ir.const(0) for d in digits]
        return self.storage(fragment)[self.facts.simplify(ir.flatten(values, [digit.extent for digit in digits]))]

    def address(self, element: ir.View, named: bool = False) -> ir.Address | ir.Apply:
        """In a swizzled tile, as the thread's own start and the steps that loop counters take from it.

        If `named`, the start's row and column get variables of their own.
        """
        if not element.buffer.swizzle:
            return ir.Address(element)
        *leading, row, column = self.facts.simplify_view(ir.substitute(element, self._coordinates)).indices
        sums = [Linear.of(index) for index in (row, column)]
        steps = [
            Linear({t: n for t, n in s.terms.items() if t in self._counters and n > 0}, max(0, s.offset), ir.i32)
            for s in sums
        ]
        start = [(whole - step).expr() for whole, step in zip(sums, steps, strict=True)]
        start = list(map(self.build.let, start, ("row", "column"))) if named else start
        return ir.Apply(".stepped", (element.buffer, *(step.expr() for step in steps), *leading, *start))

    @contextmanager
    def count(self, extent: int, name: str, step: int = 1, unroll: bool | int = True) -> Iterator[ir.Expr]:
        """A loop from 0 by `step`, whose range the facts know; or just its body, if it has one iteration."""
        if extent <= step:
            yield ir.const(0)
            return
        with self.build.loop(extent, name, step=step, unroll=unroll) as var:
            self.facts.ranges[var], self.facts.divisors[var] = (0, (extent - 1) // step * step), step
            self._counters.add(var)
            yield var

    def let(self, value: ir.Expr, name: str) -> ir.Expr:
        value = self.facts.simplify(value)
        if isinstance(var := self.build.let(value, name), ir.Var) and var is not value:
            self.facts.ranges[var], self.facts.divisors[var] = self.facts.bounds(value), self.facts.divisor(value)
            self._coordinates[var] = ir.substitute(value, self._coordinates)
        return var

    def unmixed(self, division: ir.Call) -> ir.Expr:
        """Divide the thread's part of a coordinate apart from the counters', which unrolling makes constant.

        let i = c * 128 + thread * 4;  i // 32      =>      c * 4 + thread // 8
        """
        whole = ir.substitute(division, self._coordinates)
        leaves = set(ir.find(whole, ir.Leaf)) - {ir.THREAD}
        may_overflow = any(
            max(map(abs, self.facts.bounds(part))) >= ir.i32.limits[1] for part in ir.find(whole, ir.Call)
        )
        if not leaves or not leaves <= self._counters or may_overflow:
            return division
        apart = self.facts.simplify(whole)
        rest = (ir.find(part, ir.Var) for part in ir.find(apart, ir.Call) if part.name in ("floordiv", "floormod"))
        return division if any(ir.THREAD in used and not self._counters.isdisjoint(used) for used in rest) else apart
