"""Predict how long a kernel takes, without lowering it.

A block keeps four units of its multiprocessor busy: the tensor cores, shared memory, the port to L2, and the slots that
issue instructions. By itself it takes longer, since it waits for loads and at barriers, and uses the units partly in
turn. The other resident blocks fill that time. The launch lasts as long as the multiprocessor with the most blocks, or
as long as DRAM takes, if that is longer.

Units never overlap perfectly, so each "whichever is longer" is a norm, to which the shorter times add a little.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from tilec.targets.generations import Generation
from tilec.targets.target import WARP, WARPGROUP
from tilec.tiling.features import Features
from tilec.tiling.work import Work

FEW_RESIDENT = 16  # blocks. More are held back by the slots for them, and not by registers
LOADS_IN_FLIGHT = 8  # of an unrolled loop


@dataclass(frozen=True)
class Calibration:
    """Fitted by `benchmarks/cost_model/calibrate.py`. Times are in cycles."""

    overlap: float = 4  # the power of the norms
    launch: float = 9400
    dispatch: float = 0.96  # between the starts of any two blocks
    block_start: float = 330
    thread_start: float = 21  # instructions
    tail: float = 0.15  # of one block's time by itself, for which the last wave runs part empty

    dram_share: float = 0.96  # of the published rate
    own_dram: float = 0.21  # a block's transfers by themselves, against its share of DRAM's time
    lockstep: float = 0.16  # of DRAM's time, left unused by a lone block whose threads all load and then all compute
    load_latency: float = 270
    step_latency: float = 700
    prefetch_latency: float = 540
    serial_latency: float = 120  # of each load in a loop, where several are in flight
    transfer: float = 0.56  # a stage's time in the port, which adds to its latency
    line: float = 0.58  # of the port, for each request
    sector: float = 0.25
    atomic_sector: float = 1.4
    same_line: float = 4.4  # for each sector that atomics add to one line

    async_mma: float = 1.2  # times the peak's
    two_stages: float = 0.03  # with which each iteration waits for its GEMMs
    throttling: float = 0.3  # the share of idle multiprocessors that the busy ones regain, within the limit on power
    sync_mma: float = 1.3
    fma: float = 1.2
    mma_step: float = 19
    gemm_wait: float = 32

    instruction: float = 1.3
    access: float = 3.5  # instructions, of one access to an array
    shuffle: float = 1.5  # instructions
    exchange: float = 1.1
    dependent_fma: float = 1.8
    dependent: float = 0.91  # between two instructions of one thread
    shared: float = 1.1
    shuffle_step: float = 19
    barrier: float = 37
    unhidden: float = 0.88  # of the time of a block's less busy units
    spill: float = 0.03  # of its time, for each register too many

    meeting: float = 730  # of a cluster's blocks, which also wait for the slowest
    late_cluster: float = 0.51  # of a block's time by itself
    sent_byte: float = 0.051
    l2_share: float = 0.57  # in which what is read again is still found

    second_launch: float = 4500
    workspace_share: float = 0.8  # of DRAM's rate, as much of a workspace stays in L2


FITTED = Calibration()


@dataclass(frozen=True)
class Prediction:
    seconds: float
    limit: str  # what takes longest
    least: float = 0  # seconds, for any tiling of the same work
    fits: bool = False  # in shared memory, and with nothing spilt
    resident: int = 0  # blocks on a multiprocessor

    def __str__(self) -> str:
        return f"{self.seconds * 1e6:,.1f} µs, limited by {self.limit}"


NEVER = Prediction(math.inf, "shared memory")


def predict(block: Features, fit: Calibration = FITTED) -> Prediction:
    if not block.resident:
        return NEVER

    def norm(*times: float) -> float:
        return math.pow(sum(time**fit.overlap for time in times), 1 / fit.overlap)

    generation = block.generation
    usable = generation.multiprocessors if block.cluster <= 2 else generation.clustered_multiprocessors
    each = math.ceil(block.blocks / usable)
    resident = min(block.resident, each) or 1
    instructions = fit.thread_start + block.instructions * fit.instruction
    instructions += block.accesses * fit.access + block.shuffles * fit.shuffle + block.exchanges * fit.exchange
    tensor = block.async_mma * fit.async_mma + block.sync_mma * fit.sync_mma
    tensor *= 1 + fit.two_stages * (block.stages_ahead <= 1 and resident == 1)
    tensor *= 1 - fit.throttling * min(0.5, 1 - block.blocks / max(1, each * generation.multiprocessors))
    arithmetic = instructions * block.threads / WARPGROUP + block.fma * fit.fma
    shared = (
        block.shared_cycles + (block.shuffles + block.exchanges * fit.exchange) * block.threads / WARP
    ) * fit.shared
    port = block.lines * fit.line + block.sectors * fit.sector + block.atomic_sectors * fit.atomic_sector
    busy = norm(tensor, arithmetic, shared, port)

    held = block.bytes_read_again * min(block.blocks, resident * usable)
    missed = block.bytes_read_again * block.blocks * max(0, 1 - fit.l2_share * generation.l2_bytes / max(1, held))
    dram = (block.dram_bytes + missed) * generation.clock / (generation.top_dram_rate * fit.dram_share)
    moving = max(port, fit.own_dram * dram * generation.multiprocessors / max(block.blocks, generation.multiprocessors))
    serial = instructions * fit.dependent + block.fma * fit.dependent_fma * WARPGROUP / block.threads
    in_turn = (tensor, max(arithmetic, serial), moving * (not block.prefetched_loads))
    working = max(busy, *in_turn) + fit.unhidden * (sum(in_turn) - max(in_turn)) / block.warpgroups**2
    waits = block.barriers * fit.barrier + block.shuffle_steps * fit.shuffle_step + block.mma_steps * fit.mma_step
    waits = (waits + block.gemms * fit.gemm_wait) / block.warpgroups
    starting = fit.block_start + block.loads * fit.load_latency + block.serial_loads * fit.serial_latency
    starting += block.steps * fit.step_latency + block.meetings * fit.meeting + block.sent_bytes * fit.sent_byte
    fetching = block.prefetched_loads * fit.prefetch_latency + fit.transfer * port / block.stages_ahead
    alone = norm(working + waits, fetching) + starting

    def wave(blocks: int) -> float:
        return norm(norm(blocks * busy, alone) if blocks > 1 else alone * blocks, dram * blocks / max(each, 1))

    # Without a GEMM, the estimate of registers is rough, and a block fewer may be resident.
    is_rough = 2 < block.resident <= FEW_RESIDENT and not block.gemms
    counts = (resident, min(resident, block.resident - 1)) if is_rough else (resident,)
    running = statistics.fmean(each // count * wave(count) + wave(each % count) for count in counts)
    queues = block.blocks * fit.dispatch
    atomics = block.contention * fit.same_line  # which hold up the other accesses to their part of L2
    total = fit.launch + norm(running, queues) + atomics + fit.tail * alone * (resident > 1 and not block.has_producer)

    # A late cluster waits for room in one GPC, and starts its pipelines empty.
    is_late = each > resident and ((block.cluster > 2 and resident > 1) or (block.cluster > 1 and block.has_producer))
    total += fit.late_cluster * alone * is_late
    total += fit.lockstep * dram / resident * (block.barriers > 0 and not block.prefetched_loads)
    total *= 1 + fit.spill * block.spilt

    limits = {"tensor cores": tensor, "arithmetic": arithmetic, "shared memory": shared, "L2": port}
    limits = {unit: each * time for unit, time in limits.items()} | {"memory": dram}
    limits["latency"] = max(queues, atomics, each * (alone - busy) / resident)
    peak = block.useful_mma * (fit.fma if block.fma else fit.async_mma) * block.blocks / generation.multiprocessors
    seconds, least = (
        cycles / generation.clock
        for cycles in (total, fit.launch + max(dram * block.dram_bytes / max(1, block.dram_bytes + missed), peak))
    )
    return Prediction(seconds, max(limits, key=limits.__getitem__), least, not block.spilt, block.resident)


def helper_seconds(work: Work, generation: Generation, fit: Calibration = FITTED) -> float:
    """A kernel that a rewrite adds only moves memory, and gets a tiling of its own later."""
    steps = sum(work.trips.values()) / LOADS_IN_FLIGHT
    moving = work.dram_bytes / (generation.top_dram_rate * fit.workspace_share)
    return (fit.second_launch + steps * fit.load_latency) / generation.clock + moving
