"""Each generation of GPUs: its instructions, and the size and rates of its leading card. A new one is one more row.

The rates are NVIDIA's published ones, for the A100 SXM and the H100 SXM. They only ever choose between schedules.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec import ir

_NARROW = {dtype: dtype for dtype in (ir.f16, ir.bf16, ir.i8, ir.f32)}
_FLOAT8 = (ir.e4m3, ir.e5m2)

LOADED_LATENCY = 2  # times the usual one, when every multiprocessor is loading
FMA = ir.MmaInstruction("fma", threads=1, rows=1, widest=1, column_unit=1, step_bytes=16, operands={})
MMA_SYNC = ir.MmaInstruction("mma", 32, 16, 8, 8, 32, _NARROW | dict.fromkeys(_FLOAT8, ir.f16))
WGMMA = ir.MmaInstruction("wgmma", 128, 64, 256, 16, 32, _NARROW | {dtype: dtype for dtype in _FLOAT8}, is_async=True)

CP_ASYNC = ir.CopyEngine("cp.async", is_bulk=False, alignment=4)
TMA = ir.CopyEngine("TMA", is_bulk=True, alignment=16, longest_box=256, highest_rank=5)


@dataclass(frozen=True)
class Generation:
    name: str  # of its first architecture
    mma: tuple[ir.MmaInstruction, ...]  # on tensor cores, best first
    bulk_copy: ir.CopyEngine | None
    thread_copy: ir.CopyEngine
    largest_cluster: int  # in blocks
    reallocates_registers: bool  # between the warpgroups of a running block
    overlaps_launches: bool  # it has programmatic dependent launch

    multiprocessors: int
    clustered_multiprocessors: int  # that clusters of more than two can use, as an H200's GPCs differ in size
    clock: float  # cycles a second, under load
    l2_bytes: int
    dram_rate: float  # bytes a second
    top_dram_rate: float  # of the generation's fastest card: a tiling that keeps that busy keeps any
    dram_latency: float  # seconds, roughly, and not a published figure
    port_rate: float  # bytes a second from L2 into one multiprocessor, taken to be 64 a cycle
    tensor_rate: float  # dense 16-bit operations a second
    fma_rate: float  # float32 operations a second

    @property
    def bytes_in_flight(self) -> float:
        """What each multiprocessor must be waiting for, if DRAM is to be kept busy."""
        return self.dram_rate * self.dram_latency / self.multiprocessors

    def gemm_seconds(self, gemm: ir.Gemm) -> float:
        """On one multiprocessor, at the peak rate of its planned instruction."""
        plan = gemm.planned
        rate = self.fma_rate if plan.instruction.is_scalar else self.tensor_rate * 16 / plan.dtype.bits
        return 2 * gemm.c.size * gemm.a.shape[1] * self.multiprocessors / rate


AMPERE = Generation(
    "sm_80", (MMA_SYNC,), None, CP_ASYNC, largest_cluster=1, reallocates_registers=False, overlaps_launches=False,
    multiprocessors=108, clustered_multiprocessors=0,
    clock=1.41e9, l2_bytes=40 << 20, dram_rate=2.04e12, top_dram_rate=2.04e12,
    dram_latency=650e-9, port_rate=90e9, tensor_rate=312e12, fma_rate=19.5e12,
)  # fmt: skip
HOPPER = Generation(
    "sm_90a", (WGMMA, MMA_SYNC), TMA, CP_ASYNC, largest_cluster=8, reallocates_registers=True, overlaps_launches=True,
    multiprocessors=132, clustered_multiprocessors=120,
    clock=1.755e9, l2_bytes=50 << 20, dram_rate=3.35e12, top_dram_rate=4.8e12,
    dram_latency=650e-9, port_rate=112e9, tensor_rate=989e12, fma_rate=67e12,
)  # fmt: skip
_GENERATIONS = {generation.name: generation for generation in (AMPERE, HOPPER)}


def generation_of(arch: str) -> Generation:
    """Every architecture since Ampere runs Ampere's instructions."""
    return _GENERATIONS.get(arch, AMPERE)
