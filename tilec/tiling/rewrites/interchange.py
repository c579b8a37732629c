"""Distribute and interchange: give each tile of an array that a loop adds to one block, which sums it in registers.

The adjoint of a loop of GEMMs adds to both operands' gradients at every step. Each addition becomes a kernel, whose
grid is the counters that its array follows, and whose loops are those that it ignores:

    block i, j                                      block i, k:  d_a[i, k] += sum over j of d_c[i, j] @ b[k, j].T
      seed = d_c[i, j];  d_c[i, j] = 0              block k, j:  d_b[k, j] += sum over i of a[i, k].T @ d_c[i, j]
      for k                                 =>      block i, j:  d_c[i, j] = 0
        d_a[i, k] += seed @ b[k, j].T
        d_b[k, j] += a[i, k].T @ seed

What is left of the kernel runs last. But if the loop needs more than copies of arrays, such as a seed that has passed
through an activation, it runs first and leaves that in a workspace. The new kernels get tilings of their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.autodiff.prune import prune
from tilec.tiling.nests import Nest, fill, is_array, is_counted, nest_over, require, simplified
from tilec.tiling.rewrites.dimensions import Dimensions, extended_axes
from tilec.tiling.rewrites.independence import common_atomic, written_arrays
from tilec.tiling.rewrites.rewrite import Draft, Rewrite, scratch, with_op

ARITHMETIC = ("add", "sub", "mul", "floordiv", "div", "min", "max", "cast")  # that a grid may be worked out by


class Interchange(Rewrite):
    @classmethod
    def choices(cls, kernel: ir.Kernel) -> Iterator[tuple[int, Sequence[int]]]:
        return iter([(0, (1,))] * bool(_loops(kernel)))

    def apply(self, draft: Draft) -> Draft:
        kernel = draft.kernel
        require(loops := _loops(kernel), "no loop of GEMMs adds to an array")
        slices = [_Slice(kernel, loop, nest) for loop in loops for nest in _additions(loop, kernel)]
        inputs = {loop: _Inputs(kernel, loop, [item for item in slices if item.loop is loop]) for loop in loops}
        goes_first = any(found.sources.keys() != found.needed.keys() for found in inputs.values())
        rest, written = kernel, written_arrays(kernel.body)
        for loop, found in inputs.items():
            saves = found.saved(written if goes_first else ())
            taken = [item.nest for item in slices if item.loop is loop]
            rest = with_op(rest, loop, *saves, loop.replace(body=tuple(op for op in loop.body if op not in taken)))
        arrays = [array for array in ir.find(rest.body, ir.Buffer) if is_array(array)]
        counts = (count for item in slices for count in (*item.ignored.values(), *item.followed.values()))
        busy = dict.fromkeys(test for count in counts if (test := count > 0) != ir.TRUE)  # no element gets an empty sum
        require(ir.FALSE not in busy, "it does nothing")
        rest = rest.replace(body=prune(rest.body, arrays)[0], requires=(*kernel.requires, *busy))

        kernels = tuple(item.kernel(inputs[item.loop], rest.requires) for item in slices)
        workspaces = (*draft.workspaces, *(array for found in inputs.values() for array in found.workspaces))
        before, after = ((), kernels) if goes_first else (kernels, ())
        return Draft(rest, draft.before + before, after + draft.after, workspaces, regroups=True)

    def describe(self, kernel: ir.Kernel) -> str:
        arrays = (_atomic(nest).target.buffer.name for loop in _loops(kernel) for nest in _additions(loop, kernel))
        return f"a launch of its own for each sum into {', '.join(f'`{name}`' for name in dict.fromkeys(arrays))}"


def _loops(kernel: ir.Kernel) -> list[ir.For]:
    loops = (op for op in kernel.body if isinstance(op, ir.For) and is_counted(op) and ir.find(op, ir.Gemm))
    return [loop for loop in loops if _additions(loop, kernel)]


def _additions(loop: ir.For, kernel: ir.Kernel) -> list[Nest]:
    """Its nests that only add to an array, which the kernel does nothing else with."""
    nests = [op for op in loop.body if isinstance(op, Nest) and isinstance(op.body[-1], ir.Atomic)]
    sums = [nest for nest in nests if sum(access.writes for access in nest.accesses()) == 1]
    uses = written_arrays(kernel.body) if sums else {}
    return [nest for nest in sums if common_atomic(uses.get(_atomic(nest).target.buffer.memory, [])) == "add"]


def _atomic(nest: Nest) -> ir.Atomic:
    atomic = nest.body[-1]
    assert isinstance(atomic, ir.Atomic)
    return atomic


class _Slice:
    """As much of a loop as one of its additions needs."""

    def __init__(self, kernel: ir.Kernel, loop: ir.For, nest: Nest) -> None:
        self.written, self.loop, self.nest, self.atomic = kernel, loop, nest, _atomic(nest)
        facts, target = Facts(kernel), self.atomic.target
        own = [op for op in loop.body[: loop.body.index(nest)] if not Nest((), (), (op,)).has_effects]
        effects = Nest((), (), tuple(op for op in loop.body if op not in own))
        self.body, _ = prune((*own, nest), [target.buffer])
        count = facts.expand(loop.stop)
        match count:  # the variant requires it to be positive
            case ir.Call("max", (inner, ir.Const(0))):
                count, clamped = inner, count
            case _:
                clamped = count
        outer = ir.defined_in(kernel.body) - ir.defined_in((loop,))
        self.body = ir.substitute(self.body, {var: value for var, value in facts.values.items() if var in outer})
        self.body = ir.rewrite(self.body, lambda node: count if node == clamped else node)
        used = dict.fromkeys(ir.find(self.body, ir.Leaf))
        self.needed = [leaf for leaf in used if leaf in outer]

        changed = {access.buffer for access in loop.accesses() if access.writes and access.buffer in outer}
        changed |= {access.buffer for access in effects.accesses() if access.writes and not is_array(access.buffer)}
        require(changed.isdisjoint(used), "an iteration depends on the one before")
        read = {access.buffer.memory for access in ir.accesses_in(self.body) if access.mode is ir.Mode.READ}
        require(read.isdisjoint(written_arrays(kernel.body)), "the loop reads an array that the kernel writes")

        counters = {**dict(zip(kernel.blocks, kernel.grid, strict=True)), loop.var: count}
        computed = ir.defined_in(kernel.body) | set(kernel.blocks)
        require(is_launch_size(counters[loop.var], kernel), "its blocks make different numbers of iterations")
        place = ir.find(self.body[-1], ir.Atomic)[0].target
        moving = dict.fromkeys(ir.find(place.indices[::-1], ir.Var))
        is_fixed = computed.intersection(ir.find(place, ir.Leaf)) <= {*counters, *nest.axes}
        require(is_fixed and not ir.find(place, ir.Load), "the place of a sum depends on memory")
        self.followed = {var: counters[var] for var in moving if var in counters}
        self.ignored = {var: count for var, count in counters.items() if var not in self.followed}

    def kernel(self, inputs: _Inputs, requires: tuple[ir.Expr, ...]) -> ir.Kernel:
        *steps, nest = self._counting_up((*inputs.restored(self.needed), *self.body))
        assert isinstance(nest, Nest)
        atomic, body, sums = _atomic(nest), *_summed(tuple(steps), nest)
        for var, count in self.ignored.items():
            zero, one = ir.const(0, var.dtype), ir.const(1, var.dtype)
            loop = ir.For(var, zero, ir.cast(count, var.dtype), one, body, location=self.loop.location)
            body = (loop.replace(annotations=self.loop.annotations) if var is next(iter(self.ignored)) else loop,)
        total = ir.cast(sums[nest.axes].load(), atomic.target.dtype)
        last = ir.clone((nest.replace(body=(atomic.replace(values=(total,)),)),))
        grid = self.followed or {ir.Var("block"): ir.const(1)}
        blocks = {var: var.replace() for var in grid}
        kernel = self.written.replace(
            name=f"{self.written.name}_{atomic.target.buffer.name}",
            blocks=tuple(blocks.values()),
            grid=tuple(grid.values()),
            body=ir.clone((ir.Alloc(sums), fill(sums, 0, atomic.location), *body, *last), blocks),
            requires=requires,
        )
        return simplified(kernel)

    def _counting_up(self, block: ir.Block) -> ir.Block:
        """An adjoint's loop runs backward, which a sum need not."""
        var, count = self.loop.var, {**self.followed, **self.ignored}[self.loop.var]
        indices = (index for access in ir.accesses_in(block) for index in access.view.indices)
        if not any(Linear.of(index).terms.get(ir.cast(var, index.dtype), 0) < 0 for index in indices):
            return block

        def gathered(node: Any) -> Any:
            if isinstance(node, ir.View) and var in ir.find(node.indices, ir.Var):
                return node.replace(indices=tuple(Linear.of(index).expr() for index in node.indices))
            return node

        return ir.rewrite(ir.substitute(block, {var: ir.cast(count, var.dtype) - 1 - var}), gathered)


def is_launch_size(count: ir.Expr, kernel: ir.Kernel) -> bool:
    """Whether the launcher can work it out."""
    computed = ir.defined_in(kernel.body) | set(kernel.blocks)

    def is_known(node: ir.Node) -> bool:
        if isinstance(node, ir.Call):
            is_safe = node.name not in ("floordiv", "div") or ir.constant_of(node.args[1])
            return node.name in ARITHMETIC and node.dtype.is_integer and bool(is_safe)
        return isinstance(node, ir.Var | ir.Const) and node.dtype.is_integer and node not in computed

    return count.dtype is ir.i32 and all(map(is_known, ir.walk(count)))


def _summed(steps: ir.Block, nest: Nest) -> tuple[ir.Block, ir.Buffer]:
    """The steps, with the nest's terms going to a tile. Where GEMMs make the terms, that is their accumulator."""
    atomic = _atomic(nest)
    dtype = ir.f32 if atomic.target.dtype.is_float and atomic.target.dtype.size < 4 else atomic.target.dtype
    sums = ir.Buffer(f"{atomic.target.buffer.name}_sums", dtype, nest.shape, ir.Scope.FRAGMENT, atomic.location)
    (term,) = atomic.values
    term = term.args[0] if isinstance(term, ir.Call) and term.name == "cast" else term
    if len(nest.body) == 1 and isinstance(term, ir.Load) and term.source.indices == nest.axes:
        tile = term.source.buffer
        users = [op for op in steps if tile in ir.find(op, ir.Buffer) and not isinstance(op, ir.Alloc)]
        gemms = [op.fold for op in users if isinstance(op, Nest) and isinstance(op.fold, ir.Gemm) and _fills(op, tile)]
        is_plain = [gemm.accumulate for gemm in gemms] == [ir.FALSE, *[ir.TRUE] * (len(users) - 1)]
        if is_plain and (tile.shape, tile.dtype) == (sums.shape, dtype) and tile in ir.defined_in(steps):
            adding = ir.rewrite(steps, lambda op: op.replace(accumulate=ir.TRUE) if op is gemms[0] else op)
            return ir.substitute(tuple(op for op in adding if tile not in op.defined), {tile: sums}), sums
    own = sums[nest.axes]
    add = ir.Store(own, own.load() + ir.cast(atomic.values[0], dtype), location=atomic.location)
    return (*steps, nest.replace(body=(*nest.body[:-1], add))), sums


def _fills(nest: Nest, tile: ir.Buffer) -> bool:
    (view, *others) = (access.view for access in nest.accesses() if access.buffer is tile)
    is_result = isinstance(gemm := nest.fold, ir.Gemm) and view is gemm.c and not others
    return is_result and (view.indices, tile.shape) == (nest.axes[:2], nest.shape[:2])


class _Inputs:
    """The tiles and variables that a loop's slices take from what comes before it, and where they find them."""

    def __init__(self, kernel: ir.Kernel, loop: ir.For, slices: Sequence[_Slice]) -> None:
        self.kernel, self.location, self.workspaces = kernel, loop.location, list[ir.Buffer]()
        self.needed = dict.fromkeys(leaf for item in slices for leaf in item.needed)
        copies = _copies(kernel.body[: kernel.body.index(loop)], ir.defined_in(kernel.body))
        self.sources: dict[Any, ir.View] = {leaf: copies[leaf] for leaf in self.needed if leaf in copies}

    def saved(self, spoilt: Any) -> list[Nest]:
        """The nests that store those that are no copy of an array, or a copy of one in `spoilt`."""
        saves = []
        for leaf in self.needed:
            if leaf not in self.sources or self.sources[leaf].buffer.memory in spoilt:
                self.sources[leaf] = place = self._place(leaf)
                saves.append(self._saving(leaf, place))
        return saves

    def _saving(self, leaf: Any, place: ir.View) -> Nest:
        def store(at: tuple[ir.Var, ...]) -> ir.Store:
            return ir.Store(place[at], leaf if isinstance(leaf, ir.Var) else leaf[at].load())

        return nest_over(place.shape, store, self.location)

    def restored(self, leaves: Sequence[Any]) -> Iterator[ir.Op]:
        for leaf in leaves:
            if isinstance(leaf, ir.Var):
                yield ir.Let(leaf, self.sources[leaf].load(), location=self.location)
            else:
                yield from (ir.Alloc(leaf), self._loading(leaf, self.sources[leaf]))

    def _loading(self, tile: ir.Buffer, place: ir.View) -> Nest:
        return nest_over(
            tile.shape, lambda at: ir.Store(tile[at], ir.cast(place[at].load(), tile.dtype)), self.location
        )

    def _place(self, leaf: Any) -> ir.View:
        """Each block's tile lies beside its neighbours' as it would in an array, so that tiles can be merged."""
        shape = () if isinstance(leaf, ir.Var) else leaf.shape
        require(isinstance(leaf, ir.Var) or leaf.scope is not ir.Scope.LOCAL, "the loop reads a variable")
        dimensions, nests = Dimensions(self.kernel.body), ir.find(self.kernel.body, Nest)
        spare = dict(zip(self.kernel.blocks, self.kernel.grid, strict=True))
        extents, origin = list[ir.Operand](shape), list[ir.Operand]([0] * len(shape))
        for block in self.kernel.blocks:
            along = {dimensions.of(axis) for nest in nests for axis in extended_axes(block, nest)}
            positions = dimensions.positions(leaf, along) if shape else []
            for at in [at for at in positions if isinstance(origin[at], int)][-1:]:
                extents[at], origin[at] = spare.pop(block) * shape[at], block * shape[at]
        array = scratch(f"{leaf.name or 'value'}_kept", leaf.dtype, (*reversed(spare.values()), *extents))
        self.workspaces.append(array)
        return array.window((*reversed(spare), *origin), shape)


def _copies(prologue: ir.Block, computed: set[ir.Leaf]) -> dict[ir.Buffer, ir.View]:
    """The tiles that end up with the values that part of an array had at the start, and those parts."""
    copies, spoilt = dict[ir.Buffer, ir.View](), set[Any]()

    def origin(nest: Nest, value: ir.Expr) -> ir.View | None:
        match value:
            case ir.Call("cast", (inner,)) if (found := origin(nest, inner)) is not None:
                is_wider = value.dtype in (ir.f32, ir.f64) and found.dtype.is_float and found.dtype.size < 4
                return found if is_wider or value.dtype is found.dtype else None
            case ir.Load(source) if is_array(source.buffer) and source.buffer.memory not in spoilt:
                view = ir.substitute(source.replace(shape=nest.shape), dict(zip(nest.axes, ir.AXES, strict=False)))
                return view if computed.isdisjoint(ir.find(view, ir.Leaf)) and not ir.find(view, ir.Load) else None
            case ir.Load(source) if (source.indices, source.buffer.shape) == (nest.axes, nest.shape):
                return copies.get(source.buffer)
        return None

    for op in prologue:
        made = {}
        match op:
            case Nest(axes, shape, (ir.Store(target, value),)) if not is_array(target.buffer):
                if (target.indices, target.buffer.shape) == (axes, shape) and (found := origin(op, value)) is not None:
                    made[target.buffer] = found
        spoilt.update(written := {access.buffer.memory for access in op.accesses() if access.writes})
        copies = {tile: view for tile, view in copies.items() if tile not in written} | made
    return copies
