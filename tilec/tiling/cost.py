"""Predict how long a kernel takes, without lowering it.

A block keeps four units of its multiprocessor busy: the tensor cores, shared memory, the port to L2, and the slots that
issue instructions. It also waits, for loads and at barriers, and the other resident blocks fill that time. The launch
lasts as long as the multiprocessor with the most blocks, or as long as DRAM takes, if that is longer.

Units never overlap perfectly, so each "whichever is longer" is a norm, to which the shorter times add a little.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from tilec import ir
from tilec.analysis.loads import plan_loads
from tilec.analysis.resources import LEAST_OVERHEAD, WORKING_REGISTERS, consumer_registers, estimate_resources
from tilec.passes.mma.instructions import choose_gemm_instructions
from tilec.targets.target import CACHE_LINE, THREAD_REGISTERS, WARP, Target, launch_registers
from tilec.tiling.work import NestWork, Traffic, Work

SECTOR = 32  # bytes
BANK_BYTES, ISSUED = 128, 4 * WARP  # that a multiprocessor moves, and thread instructions that it issues, in a cycle


@dataclass(frozen=True)
class Calibration:
    """Fitted by `benchmarks/calibrate.py` to tilings timed on an H100. Times are in cycles."""

    overlap: float = 4.0  # the power of the norms
    dram_share: float = 0.92  # of the published rate, that a copy reaches
    tensor_share: float = 0.80
    sync_mma_share: float = 0.62  # of that, where there is also an asynchronous instruction
    port_share: float = 0.75
    load_latency: float = 1400
    block_start: float = 1000
    dispatch: float = 1.2  # between the starts of any two blocks
    same_address: float = 5  # between two atomics on one element
    atomic_cost: float = 3  # an atomic's bytes, against a store's
    iteration: float = 120  # a GEMM's wait for its stage and its result
    mma_step: float = 20  # of one accumulator, along K
    barrier: float = 60
    shuffle: float = 30
    thread_start: float = 20  # instructions
    access: float = 5  # instructions, of one access to an array
    unhidden: float = 0.5  # of the shorter of a block's GEMMs and its arithmetic
    launch: float = 4000
    spill: float = 0.08  # of its time, for each register too many


FITTED = Calibration()


@dataclass(frozen=True, order=True)
class Prediction:
    seconds: float
    limit: str  # what takes longest
    least: float = 0  # seconds, for any tiling of the same work
    fits: bool = False  # in shared memory, and with nothing spilt

    def __str__(self) -> str:
        return f"{self.seconds * 1e6:,.1f} µs, limited by {self.limit}"


NEVER = Prediction(math.inf, "shared memory")


def predict(kernel: ir.Kernel, work: Work, target: Target, fit: Calibration = FITTED) -> Prediction:
    """For a kernel of tile ops with a proposed schedule, and the work of its nests."""
    resources, generation = estimate_resources(kernel, target), target.generation
    if not resources.blocks_per_sm:
        return NEVER
    block = _Block(kernel, work, target, fit)

    def norm(*times: float) -> float:
        return float(sum(time**fit.overlap for time in times) ** (1 / fit.overlap))

    each = math.ceil(work.blocks / generation.multiprocessors)
    resident = max(1, min(resources.blocks_per_sm, each))
    busy = norm(*block.busy.values())
    alone = busy + block.waits + fit.unhidden * min(block.busy["tensor cores"], block.busy["arithmetic"])
    most = (
        consumer_registers(kernel.compute_threads)
        if block.has_producer
        else min(THREAD_REGISTERS, launch_registers(kernel.compute_threads, 1))
    )
    spilt = max(0, resources.registers - WORKING_REGISTERS + LEAST_OVERHEAD - most)
    running = (each * norm(busy, (alone - busy) / resident) if resident > 1 else each * alone) * (1 + fit.spill * spilt)
    cycle = 1 / generation.clock
    dram = work.dram_bytes / (generation.dram_rate * fit.dram_share * cycle)
    queues = max(work.blocks * fit.dispatch, work.contention * fit.same_address)

    limits = {unit: each * time for unit, time in block.busy.items()}
    limits |= {"memory": dram, "latency": max(queues, each * block.waits / resident)}
    least = max(dram, work.blocks * block.least / generation.multiprocessors)
    total = fit.launch + norm(running, dram, queues) + block.waits / max(1, block.phases) * (resident > 1)
    return Prediction(total * cycle, max(limits, key=limits.__getitem__), (fit.launch + least) * cycle, not spilt)


def planned_gemms(kernel: ir.Kernel, target: Target) -> list[ir.Gemm]:
    return ir.find(choose_gemm_instructions(kernel, target).body, ir.Gemm)


class _Block:
    """The cycles for which one block keeps each unit busy, and those for which it waits."""

    def __init__(self, kernel: ir.Kernel, work: Work, target: Target, fit: Calibration) -> None:
        self.threads, self.generation, self.fit = kernel.compute_threads, target.generation, fit
        self.busy = dict.fromkeys(("tensor cores", "shared memory", "L2", "arithmetic"), 0.0)
        self.busy["arithmetic"], self.waits, self.least = self.threads * fit.thread_start / ISSUED, fit.block_start, 0.0
        engine, loads, _ = plan_loads(kernel, target)
        self.has_producer = engine.is_bulk and bool(loads)
        self.stages = {load.copy.dst.buffer: load.stages for load in loads}
        self.plans = {gemm.c.buffer: gemm.planned for gemm in planned_gemms(kernel, target)}
        self.accumulators = set(self.plans)
        exposed: dict[ir.For | None, float] = defaultdict(float)  # the share of a load's latency that each run waits
        for item in work.nests:
            if isinstance(gemm := item.nest.fold, ir.Gemm):
                self._gemm(item, gemm)
                continue
            stages = max((self.stages.get(tile, 0) for tile in item.nest.tiles(written=True)), default=0)
            if any(not traffic.access.writes for traffic in item.traffic):
                exposed[item.loop] = max(exposed[item.loop], 1 / max(1, stages - 1.5))
            self._elements(item, is_fetch=stages > 0)
            if item.nest.fold:
                self._fold(item)
        self.phases = sum(share * (work.trips[loop] if loop else 1) for loop, share in exposed.items())
        pipelined = sum(share * work.trips[loop] for loop, share in exposed.items() if loop and share < 1)
        # A pipeline's loads run beside the block's own work, and hold it up only if they take longer.
        late = pipelined * fit.load_latency - max(self.busy.values()) - self.waits
        self.waits += (self.phases - pipelined + bool(pipelined)) * fit.load_latency + max(0, late)

    def _elements(self, item: NestWork, is_fetch: bool) -> None:
        each = math.ceil(item.points / self.threads)
        issued = (each * item.instructions + 1) * self.threads * (not is_fetch)
        for traffic in item.traffic:
            self.busy["L2"] += (
                item.runs
                * self._moved(traffic)
                * self.generation.clock
                / (self.generation.port_rate * self.fit.port_share)
            )
            vector = min(traffic.vector, 2 ** int(math.log2(each)))
            if not (is_fetch and self.has_producer):
                issued += max(traffic.elements / vector, self.threads) * self.fit.access
        shared = item.points * item.shared_bytes or is_fetch * sum(t.elements * t.size for t in item.traffic)
        self.busy["arithmetic"] += item.runs * issued / ISSUED
        self.busy["shared memory"] += item.runs * shared / BANK_BYTES
        self.waits += item.runs * self.fit.barrier * (bool(shared) and not is_fetch)

    def _moved(self, traffic: Traffic) -> float:
        """Requests are for whole sectors, and short ones cost as half a line does."""
        span = max(
            math.ceil(traffic.span / SECTOR) * SECTOR,
            (traffic.span + CACHE_LINE) / 2 if traffic.span < CACHE_LINE else 0,
        )
        weight = self.fit.atomic_cost if traffic.access.mode & ir.Mode.ATOMIC else 1
        return traffic.elements * traffic.size * span / traffic.span * weight

    def _fold(self, item: NestWork) -> None:
        nest, each = item.nest, math.ceil(item.points / self.threads)
        length, is_last = math.prod(nest.extents[axis] for axis in nest.folded), nest.axes[-1:] == nest.folded[-1:]
        rows, vector = item.points // length, min(each, 4)
        if not self.accumulators.isdisjoint(nest.tiles()):
            lanes = sharing = 4 if is_last else 8
        elif is_last:
            lanes = min(sharing := max(1, min(self.threads, length // vector)), WARP)
        else:
            across = max(1, min(self.threads, rows // vector))
            lanes, sharing = max(1, WARP // across), min(length, self.threads // across)
        held, steps, parts = max(1, rows * sharing / self.threads), math.log2(lanes), sharing // lanes
        exchanges = held * (steps + parts * (parts > 1))
        self.busy["arithmetic"] += item.runs * (each + 2 * exchanges) * self.threads / ISSUED
        self.busy["shared memory"] += item.runs * exchanges * self.threads / WARP
        self.waits += item.runs * (steps * self.fit.shuffle + 2 * self.fit.barrier * (parts > 1))

    def _gemm(self, item: NestWork, gemm: ir.Gemm) -> None:
        plan, generation, fit = self.plans[gemm.c.buffer], self.generation, self.fit
        instruction, (height, width), depth = plan.instruction, plan.part, item.nest.shape[2]
        rate = generation.fma_rate if instruction.is_scalar else generation.tensor_rate * 16 / plan.dtype.bits
        cycles = item.runs * 2 * item.points * generation.multiprocessors * generation.clock / rate / fit.tensor_share
        from_shared = width * math.ceil(height / instruction.rows) if instruction.is_async else width
        from_shared += height * (gemm.a.buffer.scope is ir.Scope.SHARED or gemm.a.buffer in self.stages)
        read = item.runs * plan.rows * plan.columns * from_shared * depth * plan.dtype.size
        self.least += cycles
        if instruction.is_scalar:  # the lanes of a warp read the same few words
            self.busy["arithmetic"] += cycles * (1 + (height + width) / (height * width))
            self.busy["shared memory"] += read / BANK_BYTES / 2
        else:
            slower = fit.sync_mma_share if generation.mma[0] is not instruction else 1
            idle = max(1, ISSUED / self.threads)
            self.busy["tensor cores"] += cycles / slower * idle**0.5
            self.busy["shared memory"] += read / BANK_BYTES
        chain = fit.mma_step * depth / plan.step * (not instruction.is_async and not instruction.is_scalar)
        self.waits += item.runs * (fit.iteration * (0.3 if instruction.is_async else 1) + chain)
