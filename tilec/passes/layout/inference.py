"""Give every fragment and every loop a layout."""

from __future__ import annotations

import math
from collections import defaultdict, deque

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import groups_of, users_of
from tilec.passes.layout.domains import Domain, domains_of
from tilec.passes.layout.striping import striped
from tilec.targets.target import Target

SMALLEST_EXCHANGED = 1024  # elements


def infer_layouts(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Products fix the layouts of their fragments. From there layouts spread: a loop takes that of a fragment which it
    covers, and gives its own to the others that it uses. When that stops, the largest loop left is striped so that it
    reads global memory well, and the spreading goes on. Where two layouts meet, the next pass resolves it.
    """
    inference = _Inference(kernel)
    for gemm in ir.find(kernel.body, ir.Gemm):
        inference.settle_fragment(gemm.c.buffer, gemm.planned.accumulator())
    for gemm in ir.find(kernel.body, ir.Gemm):
        if gemm.a.buffer.scope is ir.Scope.FRAGMENT:
            inference.settle_fragment(gemm.a.buffer, gemm.planned.left_operand(gemm.a.shape[1]))
    inference.run()

    def visit(block: tuple[ir.Op, ...]) -> list[ir.Op]:
        return [inference.with_layout(op) if op.collective else op.map_blocks(visit) for op in block]

    placed = {buffer: buffer.replace(layout=layout) for buffer, layout in inference.fragments.items()}
    return kernel.with_body(ir.substitute(tuple(visit(kernel.body)), placed))


class _Inference:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.teams, users = Facts(kernel), groups_of(kernel), users_of(kernel)
        self.sites = {op: domains_of(op, self.facts) for op in ir.ops_in(kernel.body) if op.collective}
        self.buffers = [op.buffer for op in ir.find(kernel.body, ir.Alloc) if op.buffer.scope is ir.Scope.FRAGMENT]
        self.holders = {
            buffer: len(users[buffer][0]) if users[buffer] else kernel.compute_threads for buffer in self.buffers
        }
        self.users: dict[ir.Buffer, list[Domain]] = defaultdict(list)
        for site in (site for sites in self.sites.values() for site in sites):
            for buffer in dict.fromkeys(use.buffer for use in site.uses):
                self.users[buffer].append(site)
        self.fragments: dict[ir.Buffer, ir.Layout] = {}
        self.loops: dict[Domain, ir.Layout] = {}
        self.fresh: deque[ir.Buffer] = deque()  # fragments whose layouts have not been passed on yet
        for buffer in self.buffers:
            if buffer.size == 1:
                self.settle_fragment(buffer, ir.Layout.of(buffer.shape, [ir.Digit(self.holders[buffer])]))

    def with_layout(self, op: ir.Op) -> ir.Op:
        return op.replace(layout=self.loops[self.sites[op][0]]) if self.sites[op] else op

    def run(self) -> None:
        leading = [sites[0] for sites in self.sites.values() if sites]
        for site in leading:
            if (layout := getattr(site.op, "layout", None)) is not None:
                self.settle_loop(site, layout)
        for site in sorted(leading, key=lambda site: (-math.prod(site.shape), not _global_views(site))):
            self.spread()
            if site not in self.loops:
                self.settle_loop(site, self.default(site))
        self.spread()
        for buffer in self.buffers:
            self.settle_fragment(buffer, striped(buffer.shape, self.holders[buffer]))

    def settle_fragment(self, buffer: ir.Buffer, layout: ir.Layout) -> None:
        if buffer not in self.fragments:
            self.fragments[buffer] = layout
            self.fresh.append(buffer)

    def settle_loop(self, site: Domain, layout: ir.Layout) -> None:
        self.loops[site] = layout
        for use in site.uses:
            if use.buffer not in self.fragments and (held := site.fragment_layout(use, layout)):
                self.settle_fragment(use.buffer, held)
        if isinstance(site.op, ir.Reduce) and site is self.sites[site.op][0]:
            self.settle_loop(self.sites[site.op][1], layout.without(site.op.axes))

    def spread(self) -> None:
        while self.fresh:
            for site in self.users[self.fresh.popleft()]:
                if site in self.loops or site is not self.sites[site.op][0]:
                    continue
                # A written fragment comes first: every replica of it must be written, while a read needs just one.
                for use in sorted(site.uses, key=lambda use: not use.writes):
                    if use.buffer in self.fragments and (layout := site.loop_layout(use, self.fragments[use.buffer])):
                        self.settle_loop(site, self.default(site) if self.scatters(site, layout) else layout)
                        break

    def scatters(self, site: Domain, layout: ir.Layout) -> bool:
        """Whether neighbouring threads would be far apart in global memory. Changing threads first costs less."""
        if not isinstance(site.op, ir.Parallel) or not layout.threads or math.prod(site.shape) < SMALLEST_EXCHANGED:
            return False
        covering = [
            view
            for view in _global_views(site)
            if len(set(ir.find(self.facts.expand(view.indices), ir.Var)) & set(site.axes)) > 1
        ]
        contiguous = {axis for _, axis in self.moves(site, covering)}
        return bool(contiguous) and layout.threads[0].axis not in (*contiguous, None)

    def moves(self, site: Domain, views: list[ir.View]) -> list[tuple[ir.View, int]]:
        """Each view with the axes of the loop that move along its buffer's last."""
        return [
            (view, site.axes.index(var))
            for view in views
            for var in ir.find(self.facts.expand(view.indices[-1:]), ir.Var)
            if var in site.axes and site.shape[site.axes.index(var)] > 1
        ]

    def default(self, site: Domain) -> ir.Layout:
        """Stripe along the axis that is contiguous in global memory, in runs as long as one access can move."""
        moves = self.moves(site, _global_views(site) or [access.view for access in site.op.accesses()])
        inner = max((axis for view, axis in moves if view is moves[0][0]), default=None)
        along = [view for view, axis in moves if axis == inner]
        run = VECTOR_BYTES // max((view.dtype.size for view in along), default=VECTOR_BYTES)
        if transposing := self.transposing(site, moves):
            return transposing
        # Fragments are laid out alike whatever the alignment, so that every variant sums in the same order.
        if inner is not None and isinstance(site.op, ir.Parallel) and not site.uses:
            widths = (vector_width(view, site.axes[inner], site.shape[inner], self.facts) for view in along)
            run = min(run, max(widths))
        return striped(site.shape, len(self.teams[site.op]), run, inner)

    def transposing(self, site: Domain, moves: list[tuple[ir.View, int]]) -> ir.Layout | None:
        """To turn a shared tile into a swizzled one, threads read side by side and each writes whole vectors.

        Neither then has bank conflicts, which padding can't cure in a swizzled tile.
        """
        if not isinstance(site.op, ir.Parallel) or site.uses or _global_views(site):
            return None
        written = {access.view for access in site.op.accesses() if access.writes}
        reads, writes = ([move for move in moves if (move[0] in written) == is_write] for is_write in (False, True))
        if len(reads) != 1 or len(writes) != 1:
            return None
        (_, across), (target, down) = reads[0], writes[0]
        run = vector_width(target, site.axes[down], site.shape[down], self.facts)
        if across == down or run == 1 or not target.buffer.swizzle:
            return None
        vectors = [extent // run if axis == down else extent for axis, extent in enumerate(site.shape)]
        layout = striped(vectors, len(self.teams[site.op]), 1, across)
        threads, slots = (
            [digit._replace(stride=digit.stride * run) if digit.axis == down else digit for digit in digits]
            for digits in (layout.threads, layout.registers)
        )
        return ir.Layout.of(site.shape, threads, [ir.Digit(run, down, 1), *slots])


def _global_views(site: Domain) -> list[ir.View]:
    return [access.view for access in site.op.accesses() if access.buffer.scope is ir.Scope.GLOBAL]
