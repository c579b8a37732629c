"""Cut one dimension of a block's tiles into equal pieces, for several blocks or for the iterations of a loop.

What is left over is peeled off as the *edge*, which gets small tiles and nests of its own. If rows start anywhere, a
`head` of 0 to 7 elements goes to the edge too, so that the pieces are aligned. Nothing then needs a mask:

                                nest j in 41:     x_edge[j] = X[row, j + (j < head ? 0 : 960)]
    nest j in 1001:       =>    nest j in 240:    x[j] = X[row, head + piece * 240 + j]
      x[j] = X[row, j]                            where head = -row * 1001 % 8
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES, vector_width
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.tiling.nests import Nest, holds_nests, is_array, require
from tilec.tiling.rewrites.dimensions import Dimensions, Member

TANGLED = "its elements depend on one another"
NO_HEAD = ir.const(0)


class Cut:
    """`members` are axes of the block's nests, all as long. Their dimensions are cut alike."""

    def __init__(
        self, block: ir.Block, members: Sequence[ir.Var], pieces: int, extent: int = 0, head: ir.Expr = NO_HEAD
    ) -> None:
        dimensions, nests = Dimensions(block), ir.find(block, Nest)
        among: set[Member] = set(map(dimensions.of, members))
        self.whole = whole = next(nest.extents[members[0]] for nest in nests if members[0] in nest.axes)
        self.block, self.pieces, self.extent, self.head = block, pieces, extent or whole // pieces, head
        self.edge = whole - pieces * self.extent
        axes = {nest: found for nest in nests if (found := dimensions.axes(nest, among))}
        require(all([nest.extents[axis] for axis in found] == [whole] for nest, found in axes.items()), TANGLED)
        self.axes = {nest: axis for nest, (axis,) in axes.items()}
        tiles = (op.buffer for op in ir.find(block, ir.Alloc))
        positions = {tile: places for tile in tiles if (places := dimensions.positions(tile, among))}
        require(all([tile.shape[at] for at in found] == [whole] for tile, found in positions.items()), TANGLED)
        self.positions = {tile: position for tile, (position,) in positions.items()}
        self.tiles, self.edges = self._resized(self.extent), self._resized(self.edge, "_edge") if self.edge else {}
        self._check(block)

    def _resized(self, extent: int, suffix: str = "") -> dict[ir.Buffer, ir.Buffer]:
        places = self.positions.items()
        return {tile: tile.replace(name=tile.name + suffix, shape=_with(tile.shape, at, extent)) for tile, at in places}

    def _check(self, block: ir.Block) -> None:
        """Each nest keeps to its own place along the dimension, and nothing else touches the tiles that have it."""
        for op in block:
            axis = self.axes.get(op) if isinstance(op, Nest) else None
            for access in op.own_accesses() if holds_nests(op) else op.accesses():
                at = self.positions.get(access.buffer)
                require(at is None or access.view.indices[at] is axis, TANGLED)
            for inner in op.blocks if holds_nests(op) else ():
                self._check(inner)
            if isinstance(op, Nest) and axis is not None and axis not in op.folded:
                require(self.tiles.keys() >= set(op.tiles(written=True)), TANGLED)

    def folds_along(self, nest: Nest) -> bool:
        return self.axes[nest] in nest.folded

    def piece_of(self, nest: Nest, piece: ir.Expr) -> Nest:
        within = ir.Var(self.axes[nest].name)
        return self._over(nest, within, self.extent, self.tiles, self.head + piece * self.extent + within)

    def edge_of(self, nest: Nest) -> Nest:
        within, middle = ir.Var(self.axes[nest].name), self.pieces * self.extent
        skipped = middle if self.head == NO_HEAD else ir.select(within < self.head, 0, middle)
        return ir.clone((self._over(nest, within, self.edge, self.edges, within + skipped),))[0]  # type: ignore[return-value]

    def _over(self, nest: Nest, within: ir.Var, extent: int, tiles: dict[ir.Buffer, ir.Buffer], at: ir.Expr) -> Nest:
        def element(node: Any) -> Any:
            if not (isinstance(node, ir.View) and node.buffer in tiles):
                return node
            indices = _with(node.indices, self.positions[node.buffer], within)
            return node.replace(buffer=tiles[node.buffer], indices=indices)

        axis = self.axes[nest]
        axes, folded = ir.substitute((nest.axes, nest.folded), {axis: within})
        body = ir.substitute(ir.rewrite(nest.body, element), {axis: at})
        return nest.replace(axes=axes, shape=_with(nest.shape, nest.axes.index(axis), extent), folded=folded, body=body)

    def keeps_apart(self, nests: Iterable[Nest], memory: Hashable) -> bool:
        """Whether each element of some arrays belongs to one place along the dimension, in all that these nests do.

        It does if one index of each access is the same but for whole lengths, as `j` and `chunk * whole + j` are.
        """
        varying, places = ir.defined_in(self.block), Counter[Hashable]()
        views = [(a.view, self.axes[nest]) for nest in nests for a in nest.accesses() if a.buffer.memory == memory]
        for view, axis in views:
            for at, line in enumerate(map(Linear.of, view.indices)):
                moving = [term for term in line.terms if _varies(term, varying)]
                step = line.terms.get(own := ir.cast(axis, line.dtype), 0)
                if step and all(term == own or line.terms[term] % (step * self.whole) == 0 for term in moving):
                    places[view.buffer, at, step, frozenset(line.without(moving).terms.items()), line.offset] += 1
        return len(views) in places.values()


def _with(items: tuple[Any, ...], at: int, item: Any) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])


def _varies(tree: Any, varying: set[ir.Leaf]) -> bool:
    return bool(ir.find(tree, ir.Load)) or not varying.isdisjoint(ir.find(tree, ir.Leaf))


def longest_row(block: ir.Block) -> int:
    """The length of its longest reduction."""
    reductions = (nest for nest in ir.find(block, Nest) if isinstance(nest.fold, ir.Reduce))
    return max((nest.extents[axis] for nest in reductions for axis in nest.folded), default=0)


def cut_rows(kernel: ir.Kernel, pieces: int) -> Cut:
    """Every axis of that length is cut: a nest may go over the row too, though it shares no tile with the others."""
    require(whole := longest_row(kernel.body), "it has no reduction")
    row = [axis for nest in ir.find(kernel.body, Nest) for axis, size in nest.extents.items() if size == whole]
    head, vector = head_of_rows(kernel)
    extent = (whole - (vector - 1) * (head != NO_HEAD)) // (pieces * vector) * vector
    require(extent > 0, "its rows are too short")
    cut = Cut(kernel.body, row, pieces, extent, head)
    folds = (nest.fold for nest in cut.axes if cut.folds_along(nest))
    require(all(isinstance(op, ir.Reduce) for op in folds), "a scan or a GEMM runs along its rows")
    return cut


def head_of_rows(kernel: ir.Kernel) -> tuple[ir.Expr, int]:
    """How many elements of the longest rows come before an aligned vector, in most arrays; and that vector's length."""
    whole, varying, facts = longest_row(kernel.body), ir.defined_in(kernel.body), Facts(kernel)
    rows = [
        (access.view, axis)
        for nest in ir.find(kernel.body, Nest)
        for axis in (axis for axis, size in nest.extents.items() if size == whole)
        for access in nest.accesses()
        if is_array(access.buffer) and access.buffer.alignment and ir.constant_of(access.buffer.strides[-1]) == 1
        if Linear.of(access.view.indices[-1]).terms.get(axis) == 1
    ]
    vector, votes = max((view.dtype.count_in(VECTOR_BYTES) for view, _ in rows), default=1), Counter[ir.Expr]()
    for view, axis in rows:
        first, width = ir.substitute(view.indices, {axis: NO_HEAD}), view.dtype.count_in(VECTOR_BYTES)
        steps = [ir.constant_of(stride) for stride in view.buffer.strides]
        if vector_width(view, axis, width, facts) == width or None in steps or _varies(first, varying):
            votes[NO_HEAD] += view.dtype.size * bool(ir.find(first, ir.Var))  # what all blocks read is in the cache
        else:
            start = sum((Linear.of(at) * step for at, step in zip(first, steps, strict=True)), Linear.of(NO_HEAD))
            terms = (ir.cast(term % vector, ir.i32) * (-scale % vector) for term, scale in start.terms.items())
            votes[facts.simplify(sum(terms, NO_HEAD) % vector)] += view.dtype.size
    return max(votes, key=votes.__getitem__, default=NO_HEAD), vector


def results_of(nest: Nest, suffix: str) -> tuple[list[ir.Op], Nest]:
    """The reduction into new tiles, of the types that it works in; and their allocations."""
    reduction, kept = nest.fold, {axis: size for axis, size in nest.extents.items() if axis not in nest.folded}
    assert isinstance(reduction, ir.Reduce)
    name, shape = f"{reduction.dsts[0].buffer.name}_{suffix}", tuple(kept.values())
    tiles = [ir.Buffer(name, dtype, shape, ir.Scope.FRAGMENT, nest.location) for dtype in reduction.combiner.dtypes]
    dsts = tuple(tile[tuple(kept)] for tile in tiles)
    return list(map(ir.Alloc, tiles)), nest.replace(body=(reduction.replace(dsts=dsts),))


def results_in(allocations: Sequence[ir.Op], nest: Nest) -> tuple[ir.View, ...]:
    """The elements of those tiles, at the axes that this reduction keeps."""
    kept = tuple(axis for axis in nest.axes if axis not in nest.folded)
    return tuple(op.buffer[kept] for op in ir.find(tuple(allocations), ir.Alloc))


def over_results(nest: Nest, *body: ir.Op) -> ir.Op:
    """A nest over the axes that a reduction keeps."""
    kept = {axis: size for axis, size in nest.extents.items() if axis not in nest.folded}
    return ir.clone((Nest(tuple(kept), tuple(kept.values()), body, location=nest.location),))[0]


def combined(combiner: ir.Combiner, targets: Sequence[ir.View], *sources: Sequence[ir.View]) -> ir.Block:
    """Ops that store in the targets what the combiner makes of two elements."""
    build = ir.Builder()
    left, right = ([*map(build.let, map(ir.cast, (v.load() for v in views), combiner.dtypes))] for views in sources)
    ops, results = combiner.without_branches().apply(left, right)
    build.emit(*ops)
    for target, result in zip(targets, [*map(build.let, results)], strict=True):
        build.store(target, result)
    return build.finish()
