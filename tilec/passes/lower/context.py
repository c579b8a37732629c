"""What the parts of lowering share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilec.ir import (
    THREAD,
    Buffer,
    Builder,
    Call,
    Expr,
    Gemm,
    Intrinsic,
    Kernel,
    Leaf,
    Scope,
    Var,
    View,
    const,
    find,
    flatten,
    i32,
    substitute,
)
from tilec.ir.facts import Facts
from tilec.ir.handovers import NamedBarrier
from tilec.ir.linear import Linear
from tilec.ir.schedule import Open, Role
from tilec.ir.teams import team_of
from tilec.ir.thread_ops import Address, Apply
from tilec.passes.proxies import wgmma_reads_thread_writes
from tilec.passes.target import WARP


class Context:
    def __init__(self, kernel: Kernel) -> None:
        self.build, self.facts, self.team = Builder(), Facts(kernel), kernel.team
        self.facts.ranges[THREAD] = (0, kernel.team - 1)  # the only threads that compute with their index
        self.kernel, self.block = kernel, range(kernel.threads)
        self.threads = self.block  # those of the block that run the code at hand
        self.named_barriers = [self.facts.bounds(op.number) for op in find(kernel.body, NamedBarrier)]
        self.barrier_numbers: dict[range | int, int] = {}  # for each team that has needed one
        self.openings = {op.pipeline: op for op in find(kernel.body, Open)}
        self.lagging = {gemm.c.buffer: gemm for gemm in find(kernel.body, Gemm) if gemm.plan.lags}
        self.held: dict[Buffer, list[Buffer]] = {}  # for each of those results, the operands of the step it is owed
        self.needs_proxy_fence = wgmma_reads_thread_writes(kernel.body)
        self.warp: Expr = THREAD // WARP
        self._counters: set[Expr] = set()
        self._coordinates: dict[Leaf, Expr] = {}  # what `let` has named
        self._arrays: dict[Buffer, Buffer] = {}

    def learn_warp_index(self) -> None:
        """Get it in a way that ptxas can see to be uniform, so that descriptors are worked out in uniform registers."""
        warp, first = Var("warp"), self.threads.start // WARP
        self.facts.ranges[warp] = bounds = (first, first + self.team // WARP - 1)
        self.build.emit(Intrinsic("tc::hw::warp_index", (), warp, annotations={"bounds": bounds}))
        self.warp = warp - first

    @contextmanager
    def within(self, role: Role) -> Iterator[None]:
        outer = self.threads, self.team, self.warp, self.facts.ranges[THREAD]
        self.threads, self.team, self.warp = team_of(role, self.threads), role.count, THREAD // WARP
        self.facts.ranges[THREAD] = (0, role.count - 1)
        yield
        self.threads, self.team, self.warp, self.facts.ranges[THREAD] = outer

    def storage(self, buffer: Buffer) -> Buffer:
        """For a fragment, the array of one thread's slots."""
        if buffer.layout is not None and buffer not in self._arrays:
            self._arrays[buffer] = buffer.replace(shape=(buffer.layout.slot_count,), scope=Scope.LOCAL, layout=None)
        return self._arrays.get(buffer, buffer)

    def slot(self, fragment: Buffer, position: Sequence[Expr]) -> View:
        """The register that holds an element, in whichever thread has it."""
        assert fragment.layout is not None
        digits = fragment.layout.slots[::-1]
        values = [position[d.axis] // d.stride % d.extent if d.axis is not None else const(0) for d in digits]
        return self.storage(fragment)[self.facts.simplify(flatten(values, [digit.extent for digit in digits]))]

    def address(self, element: View) -> Address | Apply:
        """In a swizzled tile, as the thread's own start and the steps that loop counters take from it."""
        if not element.buffer.swizzle:
            return Address(element)
        *leading, row, column = self.facts.simplify_view(element).indices
        sums = [Linear.of(index) for index in (row, column)]
        steps = [
            Linear({t: n for t, n in s.terms.items() if t in self._counters and n > 0}, max(0, s.offset), i32)
            for s in sums
        ]
        start = ((whole - step).expr() for whole, step in zip(sums, steps, strict=True))
        return Apply(".stepped", (element.buffer, *(step.expr() for step in steps), *leading, *start))

    @contextmanager
    def count(self, extent: int, name: str, step: int = 1, unroll: bool | int = True) -> Iterator[Expr]:
        """A loop from 0 by `step`, whose range the facts know; or just its body, if it makes one pass."""
        if extent <= step:
            yield const(0)
            return
        with self.build.loop(extent, name, step=step, unroll=unroll) as var:
            self.facts.ranges[var], self.facts.divisors[var] = (0, (extent - 1) // step * step), step
            self._counters.add(var)
            yield var

    def let(self, value: Expr, name: str) -> Expr:
        value = self.facts.simplify(value)
        if isinstance(var := self.build.let(value, name), Var) and var is not value:
            self.facts.ranges[var], self.facts.divisors[var] = self.facts.bounds(value), self.facts.divisor(value)
            self._coordinates[var] = substitute(value, self._coordinates)
        return var

    def unmixed(self, division: Call) -> Expr:
        """Divide the thread's part of a coordinate apart from the counters', which unrolling makes constant.

        let i = c * 128 + thread * 4;  i // 32      =>      c * 4 + thread // 8
        """
        whole = substitute(division, self._coordinates)
        leaves = set(find(whole, Leaf)) - {THREAD}
        may_overflow = any(max(map(abs, self.facts.bounds(part))) >= i32.limits[1] for part in find(whole, Call))
        if not leaves or not leaves <= self._counters or may_overflow:
            return division
        apart = self.facts.simplify(whole)
        rest = (find(part, Var) for part in find(apart, Call) if part.name in ("floordiv", "floormod"))
        return division if any(THREAD in used and not self._counters.isdisjoint(used) for used in rest) else apart
