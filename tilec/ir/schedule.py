"""How a kernel uses a multiprocessor. `tiling.choose_schedule` decides that, and the passes only carry it out.

It is a type of the IR because passes read it, and they may not import `tiling/`, which calls them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

MOST_STAGES = 8


@dataclass(frozen=True)
class TileOrder:
    """The order in which a grid's tiles are started. Every order gives the same results."""

    axes: tuple[int, ...] = ()  # of the grid: its columns, its rows, and the rest; by default, as written
    group_rows: int = 1  # that are rasterised together, down each column
    growing: int | None = None  # an axis that is counted down, so that the longest tiles come first
    column_first: tuple[str, ...] | None = None  # down whole columns, in calls where these arrays' rows are aligned
    tail: int = 0  # if tiles are dealt in pairs, the fewest that are kept back for blocks of their own
    multicasts: bool = False  # the blocks of a cluster take neighbouring rows, and share their column's loads
    declined: tuple[str, ...] = field(default=(), compare=False)  # what was not chosen, and why

    @property
    def is_written(self) -> bool:
        return self == TileOrder(tuple(sorted(self.axes)))


@dataclass(frozen=True)
class Schedule:
    # What the tiles' layouts depend on.
    compute_threads: int = 0  # that share the work of tile ops; 0 until a schedule is chosen
    async_mma: bool = True  # GEMMs may use an asynchronous instruction
    bulk_loads: bool = True  # pipelines may have a producer warp, which fills them by TMA
    loop_stages: int | None = None  # for every loop that loads tiles, in place of the number that it asks for
    most_stages: int = MOST_STAGES  # whatever a loop asks for; with 0 there are no pipelines
    staged_epilogue: bool = True  # accumulators may leave through shared memory
    may_persist: bool = True  # though the stages can then lend no shared memory to what follows the loop
    whole_operands: bool = True  # an operand that its GEMM can't read in place is copied whole, and not in slices
    padding: bool = True  # shared memory may be spent on avoiding bank conflicts and narrow stores

    # What the allocation of shared memory depends on too.
    stages: tuple[int, ...] = ()  # of each pipeline, in the order in which they are opened
    is_persistent: bool = False  # its blocks loop over the grid, so only as many are launched as can run at once
    cluster: tuple[int, int, int] = (1, 1, 1)  # in blocks
    order: TileOrder = TileOrder()

    # The launch.
    producer_threads: int = 0  # that follow the compute threads
    blocks_per_sm: int = 0  # that the registers must leave room for; 0 leaves that to ptxas
    registers: int = 0  # of a compute thread, once the producer has given up its own; 0 if none move

    @property
    def threads(self) -> int:
        return self.compute_threads + self.producer_threads

    @property
    def is_clustered(self) -> bool:
        return math.prod(self.cluster) > 1

    def for_placement(self) -> Schedule:
        """The first two groups of fields."""
        return replace(self, producer_threads=0, blocks_per_sm=0, registers=0)

    def for_layout(self) -> Schedule:
        """The first group of fields."""
        return replace(self.for_placement(), stages=(), is_persistent=False, cluster=(1, 1, 1), order=TileOrder())

    def __str__(self) -> str:
        threads = f"{self.compute_threads} compute threads" + f" of {self.registers} registers" * bool(self.registers)
        stages = " + ".join(map(str, self.stages))
        phrases = {
            threads: True,
            "a producer warp": self.producer_threads,
            f"{stages} stage" + "s" * (stages != "1"): self.stages,
            "persistent": self.is_persistent,
            f"groups of {self.order.group_rows} rows": self.order.group_rows > 1,
            "longest first": self.order.growing is not None and not self.order.tail,
            "paired tiles": self.order.tail,
            "column first": self.order.column_first is not None,
            "multicast": self.order.multicasts,
            f"clusters of {'x'.join(map(str, self.cluster))}": self.is_clustered,
            f"{self.blocks_per_sm} block{'s' * (self.blocks_per_sm > 1)} per SM": self.blocks_per_sm,
            "no staged epilogue": not self.staged_epilogue,
            "operands copied in slices": not self.whole_operands,
            "no padding": not self.padding,
        }
        return ", ".join(phrase for phrase, holds in phrases.items() if holds)
