"""Give every fragment and every loop a layout."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import groups_of, users_of
from tilec.analysis.windows import SLIDING_ROWS, effort_of, run_lengths, stores_nibbles, successors, windows_of
from tilec.diagnostics import Location
from tilec.passes.layout.domains import Domain, FragmentAccess, domains_of
from tilec.passes.layout.placement import ATOMICALLY, FOLDED_BY, move_to_shared, why_shared
from tilec.passes.layout.striping import striped, with_adjacent
from tilec.targets.target import Target

SMALLEST_CONVERTED = 1024  # elements
ANY_ORDER = "any_order"  # a kernel's hint: the order of its sums may depend on how its arrays are aligned


def infer_layouts(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """GEMMs fix the layouts of their fragments. From there layouts spread: a loop takes that of a fragment which it
    covers, and gives its own to the others that it accesses. When that stops, the largest loop left is striped so that
    its global accesses coalesce, and the spreading goes on. Where two layouts meet, the next pass converts.

    An atomic on a fragment becomes a plain update if each element's are all made by the one thread that holds it.
    """
    inference = _Inference(kernel)
    for gemm in ir.find(kernel.body, ir.Gemm):
        inference.settle_fragment(gemm.c.buffer, gemm.planned.accumulator())
    for gemm in ir.find(kernel.body, ir.Gemm):
        if gemm.a.buffer.scope is ir.Scope.FRAGMENT:
            inference.settle_fragment(gemm.a.buffer, gemm.planned.left_operand(gemm.a.shape[1]))
    inference.run()
    if contested := inference.contested():
        remarks = [why_shared(fragment, ATOMICALLY, location) for fragment, location in contested.items()]
        return infer_layouts(kernel.with_body(move_to_shared(kernel.body, list(contested)), remarks), target)

    def visit(block: tuple[ir.Op, ...]) -> list[ir.Op]:
        return [_with_plain_folds(inference.with_layout(op)) if op.collective else op.map_blocks(visit) for op in block]

    placed = {buffer: buffer.replace(layout=layout) for buffer, layout in inference.fragments.items()}
    return kernel.with_body(ir.substitute(tuple(visit(kernel.body)), placed))


def _with_plain_folds(loop: ir.Op) -> ir.Op:
    def plain(op: ir.Op) -> ir.Op:
        if not isinstance(op, ir.Atomic) or op.target.buffer.scope is not ir.Scope.FRAGMENT:
            return op
        value = ir.call(FOLDED_BY[op.kind], op.target.load(), *op.values)
        return ir.Store(op.target, ir.call("wrap", value) if ir.is_modular(value) else value, location=op.location)

    return ir.rewrite_ops((loop,), plain)[0]


class _Inference:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.groups, users = Facts(kernel), groups_of(kernel), users_of(kernel)
        self.may_spend = kernel.schedule.padding
        self.keeps_order = keeps_order(kernel)
        self.domains = {op: domains_of(op, self.facts) for op in ir.ops_in(kernel.body) if op.collective}
        self.buffers = [op.buffer for op in ir.find(kernel.body, ir.Alloc) if op.buffer.scope is ir.Scope.FRAGMENT]
        self.holders = {
            buffer: len(users[buffer][0]) if users[buffer] else kernel.compute_threads for buffer in self.buffers
        }
        self.users: dict[ir.Buffer, list[Domain]] = defaultdict(list)
        for domain in (domain for domains in self.domains.values() for domain in domains):
            for buffer in dict.fromkeys(access.buffer for access in domain.accesses):
                self.users[buffer].append(domain)
        self.taken_by_rows = set(filter(self.is_taken_by_rows, self.buffers))
        self.fragments: dict[ir.Buffer, ir.Layout] = {}
        self.loops: dict[Domain, ir.Layout] = {}
        self.fresh: deque[ir.Buffer] = deque()  # fragments whose layouts have not been passed on yet
        for buffer in self.buffers:
            if buffer.size == 1:
                self.settle_fragment(buffer, ir.Layout.of(buffer.shape, [ir.Digit(self.holders[buffer])]))

    def is_taken_by_rows(self, buffer: ir.Buffer) -> bool:
        """Whether each of its rows is read by itself in some parallel loop, as unrolling leaves them."""
        loops = (domain for domain in self.users[buffer] if isinstance(domain.op, ir.Parallel))
        rows = {a.row for loop in loops for a in loop.accesses if a.buffer is buffer and not a.writes} - {None}
        return len(rows) > 1 and len(rows) == buffer.shape[0]

    def laying_out(self, domain: Domain) -> list[FragmentAccess]:
        """Its accesses. One row stands for all where the others' turn will come, so that a thread holds a column."""
        rows = {a for a in domain.accesses if a.buffer in self.taken_by_rows and a.row is not None and not a.writes}
        return [access.over_all_rows() if access in rows else access for access in domain.accesses]

    def with_layout(self, op: ir.Op) -> ir.Op:
        return op.replace(layout=self.loops[self.domains[op][0]]) if self.domains[op] else op

    def contested(self) -> dict[ir.Buffer, Location | None]:
        """The fragments in which several threads update one element, or one that another holds."""
        found = {}
        for domain, layout in self.loops.items():
            for atomic in ir.find(domain.op, ir.Atomic):
                if held := self.fragments.get(fragment := atomic.target.buffer):
                    accesses = (access for access in domain.accesses if access.buffer is fragment)
                    if held.replicas > 1 or not all(domain.stays_in_thread(at, layout, held) for at in accesses):
                        found[fragment] = atomic.location
        return found

    def run(self) -> None:
        leading = [domains[0] for domains in self.domains.values() if domains]
        for domain in leading:
            if (layout := getattr(domain.op, "layout", None)) is not None:
                self.settle_loop(domain, layout)
        for domain in sorted(leading, key=self.precedence):
            self.spread()
            if domain not in self.loops:
                self.settle_loop(domain, self.default(domain))
        self.spread()
        for buffer in self.buffers:
            self.settle_fragment(buffer, striped(buffer.shape, self.holders[buffer]))

    def precedence(self, domain: Domain) -> tuple[int, bool, bool]:
        """The largest goes first. A loop that folds an axis of a fragment in each thread is as large as that."""
        size = math.prod(domain.shape)
        folded = [access.buffer.size for access in self.laying_out(domain) if domain.folds_outer_axis(access)]
        folded *= size >= len(self.groups[domain.op])
        return -max([size, *folded]), not folded, not _global_views(domain)

    def settle_fragment(self, buffer: ir.Buffer, layout: ir.Layout) -> None:
        if buffer not in self.fragments:
            self.fragments[buffer] = layout
            self.fresh.append(buffer)

    def settle_loop(self, domain: Domain, layout: ir.Layout) -> None:
        self.loops[domain] = layout
        for access in self.laying_out(domain):
            if access.buffer not in self.fragments and (held := domain.fragment_layout(access, layout)):
                self.settle_fragment(access.buffer, held)
        if isinstance(domain.op, ir.Reduce) and domain is self.domains[domain.op][0]:
            self.settle_loop(self.domains[domain.op][1], layout.without(domain.op.axes))

    def spread(self) -> None:
        while self.fresh:
            for domain in self.users[self.fresh.popleft()]:
                if domain in self.loops or domain is not self.domains[domain.op][0]:
                    continue
                # A written fragment comes first: every replica of it must be written, while a read needs just one.
                accesses = sorted(domain.accesses, key=lambda access: not access.writes)
                for derive, access in itertools.product((domain.loop_layout, domain.gathering_layout), accesses):
                    held = self.fragments.get(access.buffer)
                    if held and (layout := derive(access, held)):
                        is_converted = self.may_spend and self.scatters(domain, layout)
                        self.settle_loop(domain, self.default(domain) if is_converted else layout)
                        break

    def scatters(self, domain: Domain, layout: ir.Layout) -> bool:
        """Whether neighbouring threads would be far apart in global memory. A layout conversion costs less."""
        if not isinstance(domain.op, ir.Parallel) or not layout.threads or math.prod(domain.shape) < SMALLEST_CONVERTED:
            return False
        covering = [view for view in _global_views(domain) if self.axes_in(view, domain) > 1]
        contiguous = {axis for _, axis in self.moves(domain, covering)}
        return bool(contiguous) and layout.threads[0].axis not in (*contiguous, None)

    def axes_in(self, view: ir.View, domain: Domain) -> int:
        """How many of the loop's axes it follows. `x[i, j]` matters more than `scale[i]`."""
        return len(set(ir.find(self.facts.expand(view.indices), ir.Var)) & set(domain.axes))

    def moves(self, domain: Domain, views: list[ir.View]) -> list[tuple[ir.View, int]]:
        """Each view with the axes of the loop that move along its buffer's contiguous one."""

        def contiguous(view: ir.View) -> tuple[ir.Expr, ...]:
            units = (
                at for at, step in zip(view.indices, view.buffer.strides, strict=False) if ir.constant_of(step) == 1
            )
            return (() if domain.accesses and self.keeps_order else tuple(units)[-1:]) or view.indices[-1:]

        return [
            (view, domain.axes.index(var))
            for view in views
            for var in ir.find(self.facts.expand(contiguous(view)), ir.Var)
            if var in domain.axes and domain.shape[domain.axes.index(var)] > 1
        ]

    def default(self, domain: Domain) -> ir.Layout:
        """Stripe along the axis that is contiguous in global memory, in the widest vectors that one access can move."""
        moves = self.moves(domain, _global_views(domain) or [access.view for access in domain.op.accesses()])
        leading = max((view for view, _ in moves), key=lambda view: self.axes_in(view, domain), default=None)
        inner = max((axis for view, axis in moves if view is leading), default=None)
        along = [view for view, axis in moves if axis == inner]
        vector = min((view.dtype.count_in(VECTOR_BYTES) for view in along), default=1)
        threads = len(self.groups[domain.op])
        if transposing := self.transposing(domain, moves):
            return transposing
        # Where the order of a sum is at stake, fragments are laid out alike whatever the alignment.
        if isinstance(domain.op, ir.Parallel) and domain.shape and not (domain.accesses and self.keeps_order):
            vector = self.best_run(domain, -1 if inner is None else inner) or (vector if domain.accesses else 1)
            if inner is not None and (down := self.sliding_axis(domain, inner, vector)) is not None:
                return with_adjacent(striped(domain.shape, threads, vector, inner), down, SLIDING_ROWS)
        layout = striped(domain.shape, threads, vector, inner)
        if stores_nibbles(domain.op) and not any(digit.stride == 1 for digit in layout.registers[:1]):
            return striped(domain.shape, threads, 2, inner, keep_vector=True)
        return layout

    def sliding_axis(self, domain: Domain, inner: int, vector: int) -> int | None:
        """One along which an iteration loads vectors that the one before it has loaded, as in a filter down columns."""
        loaded = [a.view for a in domain.op.accesses() if a.buffer.scope is ir.Scope.GLOBAL and not a.writes]
        if vector == 1 or len({view.buffer for view in loaded}) == len(set(loaded)):
            return None
        windows = windows_of(loaded, domain.axes[inner], vector, self.facts)
        for place, axis in reversed(list(enumerate(domain.axes))):
            if place != inner and any(one != other for one, other in successors(windows, axis, self.facts).items()):
                return place
        return None

    def best_run(self, domain: Domain, inner: int) -> int | None:
        """How many neighbouring iterations each thread should take, if that makes any difference to memory."""
        scope = ir.Scope.GLOBAL if _global_views(domain) else ir.Scope.SHARED
        axis, lengths = domain.axes[inner], run_lengths(domain.shape[inner])
        accesses = [access for access in domain.op.accesses() if access.buffer.scope is scope]
        moving = [access for access in accesses if axis in ir.find(self.facts.expand(access.view.indices), ir.Var)]
        looped = (access.view for loop in ir.find(domain.op, ir.For) for access in loop.accesses())
        if {access.view for access in moving}.intersection(looped):
            return 1  # an inner loop moves no vectors, so neighbouring threads should be neighbours in memory
        moving = self.without_tables(moving, domain, axis)
        effort, length = min((effort_of(moving, axis, length, self.facts), length) for length in lengths)
        return length if effort.instructions else None

    def without_tables(self, accesses: list[ir.Access], domain: Domain, axis: ir.Var) -> list[ir.Access]:
        """A filter's `w[j, tap]` would ask for shorter runs than `x[i, j]`, but a thread keeps it for all its rows."""
        long = {other for other, extent in zip(domain.axes, domain.shape, strict=True) if extent > 1}
        whole = [a for a in accesses if a.writes or long.issubset(ir.find(self.facts.expand(a.view.indices), ir.Var))]

        def step(access: ir.Access) -> int:
            return sum(abs(window.strands[0].step) for window in windows_of([access.view], axis, 1, self.facts))

        widest = max(map(step, whole)) if 0 < len(whole) < len(accesses) else 0
        return [access for access in accesses if not widest or step(access) <= widest]

    def transposing(self, domain: Domain, moves: list[tuple[ir.View, int]]) -> ir.Layout | None:
        """To transpose a shared tile into a swizzled one, threads read side by side and each writes whole vectors.

        Neither then has bank conflicts, which padding can't cure in a swizzled tile.
        """
        if not isinstance(domain.op, ir.Parallel) or domain.accesses or _global_views(domain):
            return None
        written = {access.view for access in domain.op.accesses() if access.writes}
        reads, writes = ([move for move in moves if (move[0] in written) == is_write] for is_write in (False, True))
        if len(reads) != 1 or len(writes) != 1:
            return None
        (_, across), (target, down) = reads[0], writes[0]
        vector = vector_width(target, domain.axes[down], domain.shape[down], self.facts)
        if across == down or vector == 1 or not target.buffer.swizzle:
            return None
        vectors = [extent // vector if axis == down else extent for axis, extent in enumerate(domain.shape)]
        layout = striped(vectors, len(self.groups[domain.op]), 1, across)
        threads, registers = (
            [digit._replace(stride=digit.stride * vector) if digit.axis == down else digit for digit in digits]
            for digits in (layout.threads, layout.registers)
        )
        return ir.Layout.of(domain.shape, threads, [ir.Digit(vector, down, 1), *registers])


def keeps_order(kernel: ir.Kernel) -> bool:
    """Whether every variant must lay its fragments out alike."""
    return has_ordered_fold(kernel) and not kernel.annotations.get(ANY_ORDER)


def has_ordered_fold(kernel: ir.Kernel) -> bool:
    """Whether the result of some reduction or scan depends on its layout."""
    combiners = ir.find(kernel.body, ir.Combiner)
    return any(not fold.name or (fold.name in ("add", "mul") and fold.dtypes[0].is_float) for fold in combiners)


def _global_views(domain: Domain) -> list[ir.View]:
    return [access.view for access in domain.op.accesses() if access.buffer.scope is ir.Scope.GLOBAL]
