"""Store whole bytes, where one thread has both of their halves. Alone, a half takes a compare-and-swap."""

from __future__ import annotations

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.windows import Window, is_nibble, stores_nibbles, windows_of
from tilec.passes.lower.context import Context
from tilec.passes.lower.vectors import move_vector
from tilec.targets.target import Target

LONGEST_RUN, ROLLED_RUN = 32, 8  # of iterations whose halves are joined: in an unrolled loop, and in any other
PAIR, HALF = ir.Var("pair"), ir.Var("half")


def _byte_of(low: ir.Expr, high: ir.Expr) -> ir.Expr:
    """A register that nothing has set may hold more than four bits, which must not reach its neighbour."""
    return low & ir.const(15, low.dtype) | high << ir.const(4, high.dtype)


def _is_quiet(block: ir.Block) -> bool:
    """Whether no other thread can tell when, within it, a store is made."""
    calls = ir.find(block, ir.Intrinsic)
    is_seen = any(op.observable and op not in calls for op in ir.ops_in(block))
    return not is_seen and not any(op.effects.orders_memory for op in calls)


def join_nibble_pairs(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """atomic nibble Q[j], 0, a              let low = a
    atomic nibble Q[j], 1, b         =>      Q[j] = low & 15 | b << 4
    """

    def joined(block: ir.Block) -> ir.Block:
        ops: list[Any] = [op.map_blocks(joined) for op in block]
        stores = [at for at, op in enumerate(ops) if is_nibble(op)]
        for first, second in reversed(list(itertools.pairwise(stores))):
            one, other, between = ops[first], ops[second], tuple(ops[first + 1 : second])
            if is_nibble(other) and _are_halves(one, other, between):
                kept = ir.Let(ir.Var("", one.target.dtype), one.values[1], location=one.location)
                low, high = (other.values[1], kept.var) if one.values[0].value else (kept.var, other.values[1])
                ops[first], ops[second] = kept, ir.Store(other.target, _byte_of(low, high), location=other.location)
        return tuple(ops)

    return kernel.with_body(joined(kernel.body)) if stores_nibbles(kernel.body) else kernel


def _are_halves(one: ir.Atomic, other: ir.Atomic, between: ir.Block) -> bool:
    """Whether they fill one byte, and the first can wait for the second."""
    if one.target != other.target or {ir.constant_of(op.values[0]) for op in (one, other)} != {0, 1}:
        return False
    read = {load.source.buffer.memory for load in ir.find((*between, other), ir.Load)}
    return all(isinstance(op, ir.Let) for op in between) and one.target.buffer.memory not in read


def with_nibbles_joined(body: ir.Block, context: Context) -> ir.Block:
    """for e in range(8)                              for e in range(8): codes[e] = v[e]
      atomic nibble Q[j + e // 2], e % 2, v[e]   =>   for b in range(4): bytes[b] = codes[2 * b] | codes[2 * b + 1] << 4
                                                      tc::store<4>(&Q[j], bytes)

    Stores under a condition are counted. If some are missing, the rest are made one by one.
    """
    if not stores_nibbles(body):
        return body
    facts = copy.copy(context.facts)
    vars(facts).update({name: copy.copy(known) for name, known in vars(facts).items()})
    facts.learn(body)
    alone = dict.fromkeys(filter(is_nibble, ir.find(body, ir.Atomic)))

    def joined(loop: Any) -> Any:
        match loop:
            case ir.For(_, ir.Const(0), ir.Const(count), ir.Const(1)) if count % 2 == 0 and _is_quiet(loop.body):
                length = math.gcd(count, LONGEST_RUN if loop.annotations.get("unroll") is True else ROLLED_RUN)
                if runs := list(_runs(loop, length, facts)):
                    for run in runs:
                        for store in run.stores:
                            alone.pop(store, None)
                    return _in_runs(loop, length, runs, context)
        return loop

    body = ir.rewrite_ops(body, joined)
    for store in alone:
        text = (
            f"`{store.target.buffer.name}` is stored atomically, because no thread is known to fill whole bytes of it"
        )
        context.remarks.append(ir.Remark(store.location, text))
    return body


class _Run:
    """The stores by which neighbouring iterations of a loop fill neighbouring bytes."""

    def __init__(self, stores: list[ir.Atomic], byte: ir.View, window: Window, loop: ir.For) -> None:
        self.stores, self.byte, self.window, self.counter = stores, byte, window, loop.var
        name, length = byte.buffer.name, 2 * len(window.offsets)
        self.codes = ir.Buffer(f"{name}_codes", byte.dtype, (length,), ir.Scope.LOCAL)
        is_certain = any(store in loop.body for store in stores)
        self.made = None if is_certain else ir.Buffer(f"{name}_made", ir.u32, (), ir.Scope.LOCAL)[()]

    def begin(self, build: ir.Builder) -> None:
        build.emit(ir.Alloc(self.codes))
        if self.made:
            build.emit(ir.Alloc(self.made.buffer), ir.Store(self.made, ir.const(0, ir.u32)))

    def keep(self, store: ir.Atomic, lane: ir.Expr) -> list[ir.Op]:
        build = ir.Builder(store.location)
        build.store(self.codes[lane], store.values[1])
        if self.made:
            build.store(self.made, self.made.load() | ir.const(1, ir.u32) << ir.cast(lane, ir.u32))
        return list(build.finish())

    def finish(self, context: Context, start: ir.Expr) -> None:
        build, codes, window = context.build, self.codes, self.window

        def byte_at(lane: ir.Operand) -> ir.View:
            return ir.substitute(self.byte, {self.counter: ir.cast(start + lane, self.counter.dtype)})

        with build.collect() as whole:
            packed = build.alloc(f"{self.byte.buffer.name}_bytes", codes.dtype, (codes.size // 2,), ir.Scope.LOCAL)
            with context.count(packed.size, "b") as pair:
                build.store(packed[pair], _byte_of(codes[pair * 2].load(), codes[pair * 2 + 1].load()))
            for offset, width in window.vectors.items():
                at = offset - window.offsets[0]
                move_vector(context, "store", packed[at], byte_at(2 * at), width, window.strands[0].first_axis)
        if not self.made:
            return build.emit(*whole)
        made = self.made.load()
        with build.collect() as partial, context.count(codes.size, "e") as lane:
            store = ir.Atomic("nibble", byte_at(lane), (ir.cast(lane % 2, codes.dtype), codes[lane].load()))
            build.emit(ir.If(ir.call("ne", made >> ir.cast(lane, ir.u32) & 1, 0), (store,)))
        build.emit(ir.If(ir.call("eq", made, 2**codes.size - 1), tuple(whole), tuple(partial)))


def _runs(loop: ir.For, length: int, facts: Facts) -> Iterator[_Run]:
    uses: dict[Hashable, list[ir.Op]] = defaultdict(list)
    for op in ir.ops_in(loop.body):
        for access in op.own_accesses():
            uses[access.buffer.memory].append(op)
    repeated = set(ir.find(tuple(op for op in ir.ops_in(loop.body) if isinstance(op, ir.For | ir.While)), ir.Atomic))
    written = {access.buffer.memory for access in loop.accesses() if access.writes}
    for memory, ops in uses.items():
        stores = [op for op in ops if isinstance(op, ir.Atomic) and is_nibble(op) and op not in repeated]
        places = {facts.expand((store.target, store.values[0])) for store in stores}
        if len(stores) < len(ops) or len(set(stores)) < len(stores) or len(places) != 1:
            continue
        ((byte, half),) = places
        read = {load.source.buffer.memory for load in ir.find((byte, half), ir.Load)}
        is_fixed = read.isdisjoint(written) and ir.defined_in(loop.body).isdisjoint(ir.find((byte, half), ir.Leaf))
        if byte.buffer.memory == memory and is_fixed and (window := _window(byte, half, loop, length, facts)):
            yield _Run(stores, _within(loop, stores[0].target, facts), window, loop)


def _within(loop: ir.For, view: ir.View, facts: Facts) -> ir.View:
    """In terms of the counter, and of what is defined outside the loop."""
    lets = {op.var: op.value for op in ir.find(loop.body, ir.Let) if op.var in facts.values}
    while not lets.keys().isdisjoint(ir.find(view, ir.Var)):
        view = ir.substitute(view, lets)
    return view


def _window(byte: ir.View, half: ir.Expr, loop: ir.For, length: int, facts: Facts) -> Window | None:
    """The bytes of a run, if each even iteration has the low half of the next, and the one after it the high half."""
    multiples = {var: facts.divisor(var) for var in ir.find((byte, half), ir.Var) if facts.is_multiple(var, 2)}
    facts = facts.within((PAIR, HALF), (facts.bounds(loop.var)[1] // 2 + 1, 2))
    spelt: dict[ir.Var, ir.Expr] = {loop.var: ir.cast(PAIR * 2 + HALF, loop.var.dtype)}
    for var, divisor in multiples.items():
        count, step = ir.Var(var.name, var.dtype), math.gcd(divisor, 2 * LONGEST_RUN)
        facts.ranges[count], spelt[var] = (facts.bounds(var)[0] // step, facts.bounds(var)[1] // step), count * step
    byte = facts.simplify_view(ir.substitute(byte, spelt))
    parity = facts.simplify(ir.substitute(half, spelt))
    parity = parity.args[0] if isinstance(parity, ir.Call) and parity.name == "cast" else parity
    if HALF in ir.find(byte, ir.Var) or Linear.of(parity).expr() is not HALF:
        return None
    for window in windows_of([byte], PAIR, length // 2, facts, shared=False):
        if window.strands[0].offsets == tuple(window.offsets) and not window.has_gaps:
            return window
    return None


def _in_runs(loop: ir.For, length: int, runs: list[_Run], context: Context) -> list[ir.Op]:
    build, owners = context.build, {store: run for run in runs for store in run.stores}
    build.location = runs[0].stores[0].location
    count, is_unrolled = ir.constant_of(loop.stop), loop.annotations.get("unroll") is True
    with build.collect() as ops, context.count(count, "run", length, is_unrolled) as start:
        for run in runs:
            run.begin(build)
        with context.count(length, loop.var.name) as lane:
            body = ir.rewrite_ops(loop.body, lambda op: owners[op].keep(op, lane) if op in owners else op)
            build.emit(*ir.substitute(body, {loop.var: ir.cast(start + lane, loop.var.dtype)}))
        for run in runs:
            run.finish(context, start)
    return ops
