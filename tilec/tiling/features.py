"""What one block asks of a multiprocessor, under a proposed schedule. These are counts, with nothing fitted."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass

from tilec import ir
from tilec.analysis.loads import plan_loads
from tilec.analysis.resources import (
    LEAST_OVERHEAD,
    PLAIN_OVERHEAD,
    WORKING_REGISTERS,
    Resources,
    can_issue,
    consumer_registers,
    estimate_resources,
    plain_blocks_per_sm,
)
from tilec.ir.schedule import MOST_STAGES
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.targets.generations import Generation
from tilec.targets.target import CACHE_LINE, SECTOR, THREAD_REGISTERS, WARP, WARPGROUP, Target, launch_registers
from tilec.tiling.work import NestWork, Work

SUBTILE_BYTES = 4096  # of each warp
LOADS_TOGETHER = 4  # that ptxas keeps in flight in a loop, as it saves registers where it can
LONGEST_SIDE = 256  # of a GEMM, beyond which it was measured to lose about a fifth for each doubling
CHAINED = 5  # steps of a thread's own fold, each waiting for the last, that take as long as a shuffle
ENOUGH_ACCUMULATORS = 1024  # elements of a warp's result, whose mma.syncs take as long as one must wait
BANK_BYTES = 128  # that shared memory moves in a cycle


@dataclass
class Features:
    generation: Generation
    resources: Resources
    threads: int
    blocks: float
    dram_bytes: float
    contention: float  # the most sectors that atomics add to one cache line

    resident: int = 0  # blocks on a multiprocessor; 0 if not even one fits
    scratch_bytes: int = 0  # of epilogue subtiles, which the estimate of resources leaves out
    has_producer: bool = False
    warpgroups: int = 1  # whose GEMMs and arithmetic can hide each other
    spilt: int = 0  # registers of a thread

    cluster: int = 1  # blocks that send to each other
    meetings: float = 0  # times that it waits for them
    sent_bytes: float = 0
    bytes_read_again: float = 0

    useful_mma: float = 0  # cycles at the peak rate
    async_mma: float = 0  # the same, with those that threads repeat
    sync_mma: float = 0
    fma: float = 0
    mma_steps: float = 0  # of one accumulator, each of which waits for the last
    gemms: float = 0

    instructions: float = 0  # of each thread
    accesses: float = 0  # to arrays, of each thread
    shuffles: float = 0
    exchanges: float = 0  # reads of other warps' partial results
    shuffle_steps: float = 0
    barriers: float = 0
    shared_cycles: float = 0
    lines: float = 0  # requests to L2
    sectors: float = 0
    atomic_sectors: float = 0
    loads: float = 0  # times that it waits for memory
    steps: float = 0  # the same, at iterations that can ask for nothing ahead
    prefetched_loads: float = 0  # the same in pipelines, each shared by the stages in flight
    stages_ahead: float = math.inf  # of the pipeline that has the fewest in flight
    serial_loads: float = 0  # in loops within a nest

    @staticmethod
    def of(kernel: ir.Kernel, work: Work, target: Target) -> Features:
        """For a kernel of tile ops, and the work of its nests."""
        resources, threads = estimate_resources(kernel, target), kernel.compute_threads
        features = Features(target.generation, resources, threads, work.blocks, work.dram_bytes, work.contention)
        features.bytes_read_again = work.bytes_read_again
        _Counter(features, kernel, work, target)
        needed = resources.registers - WORKING_REGISTERS + (LEAST_OVERHEAD if features.gemms else PLAIN_OVERHEAD)
        most = consumer_registers(threads) if features.has_producer else launch_registers(threads, 1)
        features.spilt = max(0, needed - min(most, THREAD_REGISTERS))
        features.resident = resources.blocks_per_sm
        if features.has_producer and features.cluster > 2 and kernel.schedule.loop_stages is None:
            features.resident = min(features.resident, 1)  # spare stages may take the room that a second block needs
        elif features.has_producer:
            shared, gemms = resources.shared_bytes + features.scratch_bytes, planned_gemms(kernel, target)
            counts = range(2, features.resident + 1)
            fitting = (n for n in counts if shared <= target.shared_share(n) and can_issue(gemms, threads, n))
            features.resident = max(fitting, default=min(features.resident, 1))
        elif features.resident and not features.gemms:
            features.resident = plain_blocks_per_sm(kernel, resources, target)
        return features


@functools.lru_cache(8)
def planned_gemms(kernel: ir.Kernel, target: Target) -> list[ir.Gemm]:
    return ir.find(choose_gemm_instructions(kernel, target).body, ir.Gemm)


def _transposed(item: NestWork) -> set[ir.Buffer]:
    """The fragments whose rows run across those of an array in the same nest, and so have to change threads."""
    along = {traffic.axis for traffic in item.traffic} - {None}
    views = (access.view for access in item.nest.accesses() if access.buffer.scope is ir.Scope.FRAGMENT)
    return {view.buffer for view in views if along & set(view.indices[:-1]) and view.indices[-1] in item.nest.axes}


class _Counter:
    def __init__(self, features: Features, kernel: ir.Kernel, work: Work, target: Target) -> None:
        self.counts, self.threads = features, features.threads
        engine, loads, _ = plan_loads(kernel, target)
        features.has_producer = engine.is_bulk and bool(loads)
        self.stages = {load.copy.dst.buffer: load.stages for load in loads}
        self.plans = {gemm.c.buffer: gemm.planned for gemm in planned_gemms(kernel, target)}
        stages: dict[ir.For | None, int] = defaultdict(lambda: MOST_STAGES)  # the fewest of any load in a loop
        accesses: dict[ir.For | None, float] = defaultdict(float)
        for item in work.nests:
            if isinstance(first := item.nest.body[0], ir.ClusterReduce | ir.Send):
                features.cluster, features.meetings = ir.constant_of(kernel.grid[0]), features.meetings + item.runs
                copies = features.cluster if isinstance(first, ir.ClusterReduce) else 1
                features.sent_bytes += item.runs * item.points * copies * ir.f32.size
                features.exchanges += item.runs * copies
                continue
            if isinstance(gemm := item.nest.fold, ir.Gemm):
                self._gemm(item, gemm)
                continue
            own = max((self.stages.get(tile, 0) for tile in item.nest.tiles(written=True)), default=0)
            if any(not traffic.access.writes for traffic in item.traffic):
                stages[item.loop] = min(stages[item.loop], own)
            before = features.accesses
            self._elements(item, is_fetch=own > 0)
            accesses[item.loop] += features.accesses - before
            if item.nest.fold:
                self._fold(item)
        unrolled = 1 if features.barriers or features.shuffles or self.plans else LOADS_TOGETHER
        operands = [{gemm.a.buffer, gemm.b.buffer} & self.stages.keys() for gemm in planned_gemms(kernel, target)]
        take_turns = len(self.plans) > 1 and not set.intersection(*operands)
        for loop, count in stages.items():
            # Of GEMMs that take turns, one's buffers are refilled while another runs. One alone holds a stage or two.
            ahead = count if take_turns else count - 1 - (count > 2) / 2
            if loop and ahead > 0:
                features.prefetched_loads += work.trips[loop] / ahead
                features.stages_ahead = min(features.stages_ahead, ahead)
            if loop and ahead <= 0:
                steps = work.trips[loop] / (unrolled if isinstance(loop.stop, ir.Const) else 1)
                features.steps += steps
                features.loads += max(0, accesses[loop] / LOADS_TOGETHER - steps)
            else:
                features.loads += 1

    def _elements(self, item: NestWork, is_fetch: bool) -> None:
        counts, each = self.counts, math.ceil(item.points / self.threads)
        for traffic in item.traffic:
            spans = item.runs * traffic.bytes / traffic.span
            sectors = spans * math.ceil(traffic.span / SECTOR)
            counts.lines += spans * math.ceil(traffic.span / CACHE_LINE)
            counts.sectors += sectors
            counts.atomic_sectors += sectors * bool(traffic.access.mode & ir.Mode.ATOMIC)
            if not (is_fetch and counts.has_producer):
                vector = min(traffic.vector, 2 ** int(math.log2(each)))
                counts.accesses += (
                    accesses := item.runs * max(1, traffic.elements / vector / min(item.points, self.threads))
                )
                counts.serial_loads += accesses * (traffic.is_serial and not traffic.access.writes)
                # The first cache serves a line in a cycle, and is the same memory as the shared.
                served = min(traffic.side_by_side, BANK_BYTES, WARP * vector * traffic.access.buffer.dtype.size)
                counts.shared_cycles += item.runs * traffic.elements * traffic.access.buffer.dtype.size / served
        shared = item.points * item.shared_bytes * (not is_fetch)
        shared += 2 * sum(tile.bytes for tile in _transposed(item))
        counts.shared_cycles += item.runs * shared / BANK_BYTES
        counts.instructions += item.runs * each * item.instructions * (not is_fetch)
        counts.barriers += item.runs * (bool(shared) and not is_fetch)

    def _fold(self, item: NestWork) -> None:
        """`sharing` threads hold parts of one result, `lanes` of them in each warp."""
        counts, nest, each = self.counts, item.nest, math.ceil(item.points / self.threads)
        length = math.prod(nest.extents[axis] for axis in nest.folded)
        rows, vector, is_last = item.points // length, min(each, 8), nest.axes[-1:] == nest.folded[-1:]
        if plan := next((self.plans[tile] for tile in nest.tiles() if tile in self.plans), None):
            lanes = 4 if is_last else 8
            sharing = lanes * (plan.columns if is_last else self.threads // WARP // plan.columns)
        elif is_last:
            lanes = min(sharing := max(1, min(self.threads, length // vector)), WARP)
        else:
            across = max(1, min(self.threads, rows // vector))
            lanes, sharing = max(1, WARP // across), max(1, min(length, self.threads // across))
        held, steps, parts = max(1, rows * sharing / self.threads), math.log2(lanes), sharing // lanes
        counts.instructions += item.runs * each
        counts.shuffles += item.runs * held * steps
        counts.exchanges += item.runs * held * parts * (parts > 1)
        counts.shuffle_steps += item.runs * (steps + each / held / CHAINED)
        counts.barriers += item.runs * 2 * (parts > 1)

    def _gemm(self, item: NestWork, gemm: ir.Gemm) -> None:
        counts, plan, generation = self.counts, self.plans[gemm.c.buffer], self.counts.generation
        instruction, (height, width), depth = plan.instruction, plan.part, item.nest.shape[2]
        rate = generation.fma_rate if instruction.is_scalar else generation.tensor_rate * 16 / plan.dtype.bits
        useful = item.runs * 2 * item.points * generation.multiprocessors * generation.clock / rate
        workers = self.threads // instruction.threads
        cycles = useful * workers / (plan.rows * plan.columns) * max(1, max(item.nest.shape[:2]) / LONGEST_SIDE) ** 0.3
        is_in_registers = gemm.a.buffer.scope is ir.Scope.FRAGMENT and gemm.a.buffer not in self.stages
        right = width * (math.ceil(height / instruction.rows) if instruction.is_async else 1)
        read = item.runs * workers * (right + height * (not is_in_registers)) * depth * plan.dtype.size / BANK_BYTES
        counts.useful_mma += useful
        counts.gemms += item.runs
        if instruction.is_scalar:  # the lanes of a warp read the same few words
            counts.fma += cycles * (1 + (height + width) / (height * width) / 2)
            counts.barriers += item.runs
            counts.shared_cycles += read * 0.6
            return
        counts.shared_cycles += read
        counts.scratch_bytes = max(counts.scratch_bytes, self.threads // WARP * min(SUBTILE_BYTES, 32 * width))
        if instruction.is_async:
            counts.async_mma, counts.warpgroups = counts.async_mma + cycles, workers
        else:
            counts.sync_mma += cycles * max(1, WARPGROUP / self.threads) ** 0.5 + read / 4  # ldmatrix competes with it
            # A warp's other accumulators fill the wait, and so do the scheduler's other warps.
            counts.mma_steps += item.runs * depth / plan.step / max(1, height * width / ENOUGH_ACCUMULATORS)
            counts.warpgroups = max(1, self.threads // WARPGROUP) if counts.gemms == item.runs else counts.warpgroups
            counts.instructions += read * WARP / self.threads / 4 + item.runs * height * width * depth / plan.step / 128
        if is_in_registers and plan.columns > 1:  # each worker needs whole rows, which are spread over them all
            counts.shared_cycles += 2 * item.runs * (1 + plan.columns) * item.nest.shape[0] * depth * 4 / BANK_BYTES
            counts.barriers += 4 * item.runs
            counts.warpgroups = 1
