"""Sort a tile of any length with a bitonic network.

Sorted runs of 1, 2, 4, ... elements are merged in pairs. To merge two runs of 4, the first pass compares mirror
images, and each later one halves the distance:

    (0,7) (1,6) (2,5) (3,4)    then    (0,2) (1,3) (4,6) (5,7)    then    (0,1) (2,3) (4,5) (6,7)

Every comparison leaves the smaller key at the lower position. So a length that is not a power of two needs no padding:
the missing keys count as infinite, and comparisons with them are skipped.

The network moves only keys and their positions. Everything else is gathered once at the end, which is also all that a
gradient needs to see. Where the keys fit in registers, the faster network of `register_sort.py` finds the positions.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilec import ir
from tilec.library.extremes import is_nan
from tilec.library.matrices import swap
from tilec.library.register_sort import fewest_threads, order_in_registers, register_bits


def sort(
    build: ir.Builder, keys: ir.View, payloads: Sequence[ir.View], threads: int, among: ir.View | None = None
) -> None:
    """Sort a vector of keys in place, ascending with NaN last, and move the rows of each payload with them.

    With `among`, only the rows at which that is true take part, and the others stay where they are.
    """
    tiles, width = list(dict.fromkeys([keys, *payloads])), register_bits(keys.size, threads)
    # Large payloads wait for the network's shared memory. A small one makes way for it in the registers.
    is_small = width and sum(tile.size * tile.dtype.size for tile in tiles[1:]) <= keys.size * ir.i32.size
    originals = [_set_aside(build, tile) for tile in (tiles if is_small else tiles[:1])]
    order = order_in_registers(build, originals[0], threads, width) if width else _order_in_shared(build, originals[0])
    order = order if among is None else _order_among(build, order, among)
    originals += [_set_aside(build, tile) for tile in tiles[len(originals) :]]
    for tile, original in zip(tiles, originals, strict=True):
        with build.parallel(tile.shape) as (row, *rest):
            build.store(tile[row, *rest], original[order[row].load(), *rest].load())


def sorting_threads(count: int, threads: int) -> int:
    """The block that a sort would rather have than `threads`: it is fastest when each thread holds many keys.

    The network in registers takes more shared memory than the other, so a sort that fits must not be moved to it.
    """
    return fewest_threads(count) if register_bits(count, threads) else threads


def _set_aside(build: ir.Builder, tile: ir.View) -> ir.View:
    original = build.alloc("unsorted", tile.dtype, tile.shape, ir.Scope.SHARED).whole()
    build.copy(tile, original)
    return original


def _order_among(build: ir.Builder, order: ir.View, chosen: ir.View) -> ir.View:
    """The n-th chosen row gets the n-th least of the chosen keys."""
    places, ranks, result = (
        build.alloc(name, ir.i32, order.shape, ir.Scope.FRAGMENT).whole() for name in ("places", "ranks", "order")
    )
    with build.parallel(order.shape) as (i,):
        build.store(places[i], chosen[i].load())
        build.store(ranks[i], chosen[order[i].load()].load())
    for counts in (places, ranks):
        build.emit(ir.Scan((counts,), (counts,), 0, ir.Combiner.of("add", ir.i32)))
    by_rank = build.alloc("by_rank", ir.i32, order.shape, ir.Scope.SHARED).whole()
    with build.parallel(order.shape) as (i,), build.when(chosen[order[i].load()].load()):
        build.store(by_rank[ranks[i].load() - 1], order[i].load())
    with build.parallel(order.shape) as (i,):
        build.store(result[i], ir.select(chosen[i].load(), by_rank[places[i].load() - 1].load(), i))
    return result


def _order_in_shared(build: ir.Builder, keys: ir.View) -> ir.View:
    """The positions of the keys, from the least to the greatest."""
    (count,) = keys.shape
    work = build.alloc("sort_keys", keys.dtype, (count,), ir.Scope.SHARED).whole()
    order = build.alloc("sort_order", ir.i32, (count,), ir.Scope.SHARED).whole()
    with build.parallel((count,), no_gradient=True) as (i,):
        build.store(work[i], keys[i].load())
        build.store(order[i], i)
    if count == 1:
        return order
    merges = (count - 1).bit_length()
    with build.loop(merges, "merge", no_gradient=True) as merge, build.loop(merge + 1, "step") as step:
        distance = build.let(ir.const(1) << (merge - step), "distance")
        flipped_bits = build.let(ir.select(ir.call("eq", step, 0), 2 * distance - 1, distance), "flipped_bits")
        with build.parallel((2 ** (merges - 1),), ["pair"], no_gradient=True) as (pair,):
            low = build.let(2 * pair - (pair & (distance - 1)), "low")
            high = build.let(low ^ flipped_bits, "high")
            with build.when(high < count), build.when(_precedes(work[high].load(), work[low].load())):
                swap(build, work[low], work[high])
                swap(build, order[low], order[high])
    return order


def _precedes(key: ir.Expr, other: ir.Expr) -> ir.Expr:
    return ir.call("or", key < other, is_nan(other))
