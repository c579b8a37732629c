"""Tensors and shared tiles of 4-bit elements become arrays of bytes, so that no pass knows of less than a byte.

Neighbours along the last axis share a byte, and the first has its low half:

    param Q: float4_e2m1fn[m, 256]              param Q: uint8[m, 128]
    copy Q[i, _0]:256 -> tile            =>     copy Q[i, _0]:128 -> tile
    y[j] = tile[j]                              y[j] = bitcast(tile[j // 2] >> j % 2 * 4 & 15)
    Q[i, j] = v                                 atomic nibble Q[i, j // 2], j % 2, bitcast(v)

A store is atomic, as another thread may be storing the other half. `passes/lower/atomics/nibbles.py` makes plain
vectors of those that turn out to fill bytes in one thread. Registers keep an element to a byte.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.canonicalize.copies import as_loop
from tilec.diagnostics import UnsupportedError

MOST_STAGED = 128  # elements for each thread, of a copy that reads all of its source first


def is_packed(buffer: ir.Buffer) -> bool:
    return buffer.dtype.bits < 8 and bool(buffer.shape) and buffer.scope in (ir.Scope.GLOBAL, ir.Scope.SHARED)


def pack_nibbles(program: ir.Program) -> ir.Program:
    if not any(map(is_packed, ir.find(program, ir.Buffer))):
        return program
    program = _with_even_symbols(program)
    packed = {buffer: _as_bytes(buffer) for buffer in dict.fromkeys(ir.find(program, ir.Buffer)) if is_packed(buffer)}
    remainders = (Facts().simplify(size % 2) for buffer in packed for size in _halved_sizes(buffer))
    even = [ir.call("eq", remainder, 0) for remainder in remainders if not isinstance(remainder, ir.Const)]
    kernels = tuple(
        kernel.replace(body=_Packer(kernel, packed).block(kernel.body), requires=(*kernel.requires, *even))
        for kernel in program.kernels
    )
    params = tuple(
        ir.PackedParam(param.buffer, param.output, param.dense, packs=param.buffer.dtype)
        if isinstance(param, ir.ArrayParam) and param.buffer in packed
        else param
        for param in program.params
    )
    return ir.substitute(program.replace(params=params, kernels=kernels), packed)


def _has_any_strides(buffer: ir.Buffer) -> bool:
    """If so they are the launcher's symbols, which may as well count bytes."""
    return not buffer.strides or ir.constant_of(buffer.strides[-1]) is None


def _halved_sizes(buffer: ir.Buffer) -> list[ir.Expr]:
    """Those that count elements, and will count bytes. A shared tile's rows may be of odd length."""
    if buffer.scope is not ir.Scope.GLOBAL:
        return []
    return [ir.as_expr(buffer.shape[-1]), *(() if _has_any_strides(buffer) else buffer.strides[:-1])]


def _as_bytes(buffer: ir.Buffer) -> ir.Buffer:
    def half(size: ir.Operand) -> Any:
        return (size + 1) // 2 if isinstance(size, int) else _split(ir.as_expr(size), Facts())[0]

    shape, strides = (*buffer.shape[:-1], half(buffer.shape[-1])), buffer.strides
    if not _has_any_strides(buffer):
        strides = (*map(half, strides[:-1]), strides[-1])
    return buffer.replace(dtype=ir.u8, shape=shape, strides=strides)


def _with_even_symbols(program: ir.Program) -> ir.Program:
    """The launcher reads bytes off an argument. So a size `n` that must be even becomes `2 * n_pairs` throughout."""
    buffers = [buffer for buffer in dict.fromkeys(ir.find(program, ir.Buffer)) if buffer.scope is ir.Scope.GLOBAL]
    given = {symbol for param in program.params if isinstance(param, ir.ScalarParam) for symbol in param.symbols}
    doubled: dict[ir.Leaf, Any] = {}
    for size in (size for buffer in buffers if is_packed(buffer) for size in _halved_sizes(buffer)):
        odd = Linear.of(size).split(2)[1]
        match list(odd.terms):
            case [ir.Var() as symbol] if not odd.offset and symbol not in given:
                doubled.setdefault(symbol, ir.Var(f"{symbol.name}_pairs", symbol.dtype) * 2)
    resized = {
        buffer: buffer.replace(
            shape=ir.substitute(buffer.shape, doubled), strides=ir.substitute(buffer.strides, doubled)
        )
        for buffer in buffers
    }
    program = ir.substitute(program, doubled | resized)
    return program.replace(kernels=tuple(k.replace(sizes=tuple(ir.find(k.sizes, ir.Var))) for k in program.kernels))


def _split(index: ir.Expr, facts: Facts) -> tuple[ir.Expr, ir.Expr]:
    """`index // 2` and `index % 2`, with what is even kept out of both, and the rest in 32 bits if it fits."""
    even, odd = Linear.of(index).split(2)
    for term, scale in odd.terms.items():
        if facts.is_multiple(term, 2):
            even, odd = even + Linear.of(_halved(term)) * scale, odd.without([term])
    rest = odd.expr()
    narrow = [_narrowed(term) * scale for term, scale in odd.terms.items()]
    if rest.dtype is ir.i64 and max(map(abs, facts.bounds(rest))) <= ir.i32.limits[1]:
        rest = sum(narrow, ir.as_expr(odd.offset))
    return even.expr() + rest // 2, rest % 2


def _halved(term: ir.Expr) -> ir.Expr:
    """Without a division where it shows a factor of two, as a dense stride does."""
    match term:
        case ir.Call("cast", (value,), ir.i64) if value.dtype is ir.i32 and Facts().is_multiple(value, 2):
            return ir.cast(_split(value, Facts())[0], ir.i64)
    return term // 2


def _narrowed(term: ir.Expr) -> ir.Expr:
    match term:
        case ir.Call("cast", (value,)) if value.dtype is ir.i32:
            return value
    return term


def _code(value: ir.Expr) -> ir.Expr:
    if isinstance(value, ir.Const):
        return ir.const(int(np.array(value.value, value.dtype.numpy).view(np.uint8)) & 15, ir.u8)
    return ir.bitcast(value, ir.u8)


class _Packer:
    def __init__(self, kernel: ir.Kernel, packed: dict[ir.Buffer, ir.Buffer]) -> None:
        self.facts, self.packed, self.threads = Facts(kernel), packed, kernel.block_dim

    def block(self, block: ir.Block) -> ir.Block:
        return ir.rewrite(ir.rewrite_ops(block, self._tile_op), self._element)

    def _byte(self, view: ir.View) -> tuple[ir.View, ir.Expr]:
        """That which holds an element, and which half of it does."""
        index, half = _split(view.indices[-1], self.facts)
        padding = None if view.padding is None else _code(view.padding) * ir.const(0x11, ir.u8)
        return ir.View(self.packed[view.buffer], view.shape, (*view.indices[:-1], index), padding), half

    def _bytes(self, view: ir.View) -> ir.View | None:
        """The same memory, if the view's rows are whole bytes."""
        if view.buffer not in self.packed or not view.shape or view.shape[-1] % 2:
            return None
        view, along = self.facts.simplify_view(view), ir.AXES[len(view.shape) - 1]
        start = (Linear.of(view.indices[-1]) - Linear.of(ir.cast(along, view.indices[-1].dtype))).expr()
        if along in ir.find((*view.indices[:-1], start), ir.Var) or not self.facts.is_multiple(start, 2):
            return None
        corner = self._byte(view.replace(indices=(*view.indices[:-1], start)))[0]
        indices = (*corner.indices[:-1], corner.indices[-1] + along)
        return corner.replace(shape=(*view.shape[:-1], view.shape[-1] // 2), indices=indices)

    def _tile_op(self, op: ir.Op) -> ir.Op | list[ir.Op]:
        """It moves bytes if it can, and otherwise works through parallel loops."""
        views = [access.view for access in op.own_accesses() if access.view.shape or op.collective]
        views = [view for view in views if view.buffer in self.packed and ir.Load(view) not in ir.find(op, ir.Load)]
        if not views:
            return op
        if isinstance(op, ir.Reduce | ir.Scan):
            return self._through_fragments(op)
        in_bytes = {view: self._bytes(view) for view in views}
        sides = [getattr(op, side) for side in ("src", "dst") if hasattr(op, side)]
        if all(in_bytes.values()) and len({view.dtype for view in sides}) < 2 and set(sides) <= set(views):
            return ir.rewrite(op, lambda node: in_bytes.get(node, node) if isinstance(node, ir.View) else node)
        if not isinstance(op, ir.Copy):
            message = f"this needs whole bytes of `{views[0].buffer.name}`, and the same dtype on both sides"
            raise UnsupportedError(message, op.location, hint="start at an even column, or use T.copy")
        build, source = ir.Builder(op.location), op.src
        if source.buffer.scope is op.dst.buffer.scope is ir.Scope.GLOBAL and source.size <= MOST_STAGED * self.threads:
            source = build.alloc("staged", source.dtype, source.shape, ir.Scope.FRAGMENT).whole()
            _move(build, op.src, source)
        _move(build, source, op.dst)
        return [inner.replace(annotations=op.annotations) for inner in build.finish()]

    def _through_fragments(self, op: ir.Reduce | ir.Scan) -> list[ir.Op]:
        build, (source,), (target,) = ir.Builder(op.location), op.srcs, op.dsts

        def fragment(view: ir.View) -> ir.View:
            return build.alloc(view.buffer.name, op.combiner.dtypes[0], view.shape, ir.Scope.FRAGMENT).whole()

        values, results = fragment(source), fragment(target)
        _move(build, source, values)
        build.emit(op.replace(srcs=(values,), dsts=(results,)))
        _move(build, results, target)
        return list(build.finish())

    def _element(self, node: Any) -> Any:
        match node:
            case ir.Load(view) if view.buffer in self.packed:
                byte, half = self._byte(view)
                bits = ir.cast(byte.load(), ir.i32) >> ir.cast(half, ir.i32) * 4 & 15
                return ir.bitcast(ir.cast(bits, ir.u8), view.dtype)
            case ir.Address(view) if view.buffer in self.packed:
                return node.replace(element=self._byte(view)[0])
            case ir.Store(view, value) if view.buffer in self.packed:
                byte, half = self._byte(view)
                values = ir.cast(half, ir.u8), _code(value)
                return ir.Atomic("nibble", byte, values, location=node.location, annotations=node.annotations)
            case ir.Atomic(_, view) if view.buffer in self.packed:
                message = f"`{view.buffer.name}` holds {view.dtype}, which can't be updated atomically"
                raise UnsupportedError(message, node.location, hint="gather the result in a wider type")
        return node


def _move(build: ir.Builder, source: ir.View, target: ir.View) -> None:
    build.emit(as_loop(ir.Copy(source, target, location=build.location)))
