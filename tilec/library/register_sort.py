"""Sort keys that fit in registers, each packed with its position into one word.

Comparing two words takes a minimum and a maximum, a third of the instructions of comparing keys that carry positions.
But beside the 12 bits of a position among 4096, a word has room for only a digit of 20 bits. So:

    1. Keys become ranks: unsigned integers that order as they do, and count from the least.
    2. The network sorts by the leading digit of the ranks. If they have no more bits than that, it is done.
    3. Keys with the same leading digit are now neighbours. Where they are few, swapping neighbours mends their order.
    4. Where the keys crowd too much for that, the network sorts again by each digit in turn, from the lowest.

Equal keys keep their order throughout, and so the padding up to a power of two stays last.
"""

from __future__ import annotations

from tilec import ir
from tilec.library.bitonic import Network
from tilec.library.matrices import swap
from tilec.targets.target import WARP

FEWEST_REGISTER_BITS, MOST_REGISTER_BITS = 3, 5
MOST_SWEEPS = 12  # of swapping neighbours. Together they take about as long as the network.


def register_bits(count: int, threads: int) -> int | None:
    """The size of a window; None if the keys are too few to be worth it, or too many for the threads' registers."""
    bits = (count - 1).bit_length()
    needed = max(FEWEST_REGISTER_BITS, bits - ((threads & -threads).bit_length() - 1))
    return needed if count > WARP and needed <= MOST_REGISTER_BITS else None


def fewest_threads(count: int) -> int:
    """The smallest block that sorts so many keys in registers."""
    return max(WARP, 1 << (count - 1).bit_length() >> MOST_REGISTER_BITS)


def order_in_registers(build: ir.Builder, keys: ir.View, threads: int, width: int) -> ir.View:
    """The positions of the keys, which are in shared memory, from the least to the greatest."""
    (count,) = keys.shape
    network = Network(build, (count - 1).bit_length(), width, threads)
    words, bits, digit_bits = network.words, network.bits, ir.u32.bits - network.bits
    (owners, held), dtype = network.shape, ir.u64 if keys.dtype.size == 8 else ir.u32
    ranks, order = network.fragment("ranks", dtype), network.fragment("order", ir.i32)

    def rank_at(position: ir.Expr) -> ir.Expr:
        index = ir.call("min", position, count - 1) if count < 1 << bits else position
        return build.let(_as_unsigned(build.let(keys[index].load(), "key"), dtype), "rank")

    def keep_rank(at: tuple[ir.Var, ...], position: ir.Expr, rank: ir.Expr) -> None:
        build.store(ranks[at], ir.select(position < count, rank, greatest) if count < 1 << bits else rank)

    # Keys may start in any order, so the threads read side by side.
    with network.each_word() as at:
        build.store(order[at], at[1] * owners + at[0])
        build.store(ranks[at], rank_at(at[1] * owners + at[0]))
    least, greatest = (_fold(build, ranks, which) for which in ("min", "max"))
    needed = build.let(dtype.bits - ir.cast(ir.call("clz", greatest - least), ir.i32), "rank_bits")
    with network.each_word() as at:
        keep_rank(at, order[at].load(), ranks[at].load())

    is_unsorted = build.variable("is_unsorted", ir.TRUE)
    turns = 1 + -(-dtype.bits // digit_bits)
    with build.loop(turns, "turn", no_gradient=True, unroll=False) as turn, build.when(is_unsorted.load()):
        shift = build.let(ir.select(turn > 0, (turn - 1) * digit_bits, ir.call("max", needed - digit_bits, 0)), "shift")
        with network.each_word() as at:
            digit = ir.cast((ranks[at].load() - least) >> ir.cast(shift, dtype), ir.u32)
            index = at[0] * ir.select(turn > 0, held, 1) + at[1] * ir.select(turn > 0, 1, owners)
            build.store(words[at], digit * (1 << bits) + ir.cast(index, ir.u32))
        network.sort()
        with build.when(turn > 0):
            network.set_aside(order)
        for is_later in (False, True):
            with build.when(turn > 0 if is_later else turn <= 0), network.each_word() as at:
                index = ir.cast(words[at].load() & (1 << bits) - 1, ir.i32)
                build.store(order[at], network.passed(index).load() if is_later else index)
        with network.each_word() as at:
            keep_rank(at, order[at].load(), rank_at(order[at].load()))
        build.store(is_unsorted, ir.call("max", turn, 1) * digit_bits < needed)
        with build.when(turn <= 0):
            _mend(network, ranks, order, is_unsorted)

    # Through shared memory, so that the caller's tiles keep the layouts that suit their loads and stores.
    network.set_aside(order)
    positions = build.alloc("positions", ir.i32, keys.shape, ir.Scope.FRAGMENT).whole()
    with build.parallel(keys.shape, no_gradient=True) as (i,):
        build.store(positions[i], network.passed(i).load())
    return positions


def _mend(network: Network, ranks: ir.Buffer, order: ir.Buffer, is_unsorted: ir.View) -> None:
    """Odd-even transposition, until no rank is greater than the next or `MOST_SWEEPS` are spent."""
    build, (threads, held), tiles = network.build, network.shape, (ranks, order)
    ends = [build.alloc(f"{tile.name}_ends", tile.dtype, (2, threads), ir.Scope.SHARED) for tile in tiles]
    descents = build.alloc("descents", ir.i32, (threads,), ir.Scope.FRAGMENT)

    with build.loop(MOST_SWEEPS, "sweep", unroll=False), build.when(is_unsorted.load()):
        with network.each_thread() as (thread,):
            for tile, shared in zip(tiles, ends, strict=True):
                build.store(shared[0, thread], tile[thread, 0].load())
                build.store(shared[1, thread], tile[thread, held - 1].load())
        with network.each_thread() as (thread,):
            following = ends[0][0, ir.call("min", thread + 1, threads - 1)].load()
            descends = ir.call("and", thread < threads - 1, following < ranks[thread, held - 1].load())
            for n in range(1, held):
                descends = build.let(ir.call("or", descends, ranks[thread, n].load() < ranks[thread, n - 1].load()))
            build.store(descents[thread], descends)
        build.store(is_unsorted, _fold(build, descents, "max") > 0)
        with build.when(is_unsorted.load()):
            with network.each_thread() as (thread,):
                for end, neighbour, exists in ((0, thread - 1, thread > 0), (1, thread + 1, thread < threads - 1)):
                    with build.when(exists):
                        own = [tile[thread, end * (held - 1)] for tile in tiles]
                        other = [build.let(shared[1 - end, neighbour].load()) for shared in ends]
                        with build.when(other[0] < own[0].load() if end else own[0].load() < other[0]):
                            for place, value in zip(own, other, strict=True):
                                build.store(place, value)
            for first in (1, 0):
                with (
                    network.each_thread() as (thread,),
                    build.loop(held - 1, "low", start=first, step=2, unroll=True) as low,
                    build.when(ranks[thread, low + 1].load() < ranks[thread, low].load()),
                ):
                    for tile in tiles:
                        swap(build, tile[thread, low], tile[thread, low + 1])


def _fold(build: ir.Builder, tile: ir.Buffer, which: str) -> ir.Expr:
    result = build.alloc(f"{tile.name}_{which}", tile.dtype, (), ir.Scope.FRAGMENT).whole()
    axes, combiner = tuple(range(len(tile.shape))), ir.Combiner.of(which, tile.dtype)
    build.emit(ir.Reduce((tile.whole(),), (result,), axes, combiner, no_gradient=True))
    return build.let(result.load(), which)


def _as_unsigned(key: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """An integer that orders as the key does, with NaN last."""
    signed, sign = ir.i64 if dtype is ir.u64 else ir.i32, ir.const(1 << dtype.bits - 1, dtype)
    if key.dtype.is_float:
        bits = ir.bitcast(ir.cast(key, ir.f64 if dtype is ir.u64 else ir.f32), signed)
        flipped = ir.bitcast(bits ^ (bits >> dtype.bits - 1 | signed.limits[0]), dtype)
        return ir.select(ir.call("isnan", key), ir.const(dtype.limits[1], dtype), flipped)
    return ir.cast(key, dtype) if key.dtype.kind == "uint" else ir.bitcast(ir.cast(key, signed), dtype) ^ sign
