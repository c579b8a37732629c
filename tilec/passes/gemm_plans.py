"""How a block divides a product among its threads, for each of the three instructions.

Both tensor-core instructions give each warp 16x8 pieces of the result, in which lane `l` holds columns `l % 4 * 2` and
the next, of rows `l // 4` and `l // 4 + 8`. `mma` works on one piece. `wgmma` stacks four warps into 64 rows, and spans
up to 32 pieces across. `fma` is ordinary arithmetic, on a small block of the result in each thread's registers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from tilec.ir import Digit, DType, Layout, f32, i8, i32
from tilec.ir.boxes import VECTOR_BYTES
from tilec.passes.target import WARP, WARPGROUP

Instruction = Literal["wgmma", "mma", "fma"]
STEP_BYTES = 32  # of each operand row that one tensor-core instruction consumes
WIDEST_WGMMA = 256
BESIDE_WGMMA = 32  # registers that ptxas wants beside one instruction's accumulators
LANES = (Digit(4, 1, 2), Digit(8, 0, 1))
PIECE = (Digit(2, 1, 1), Digit(2, 0, 8))


@dataclass(frozen=True)
class GemmPlan:
    instruction: Instruction
    dtype: DType  # of the operands; for fma, of the arithmetic
    shape: tuple[int, int]  # of the result
    rows: int  # the result is split into rows x columns parts: one for each warpgroup, warp or thread
    columns: int
    threads: int
    widest: int = WIDEST_WGMMA
    asynchronous: bool = False  # a later AwaitGemms completes it
    lags: bool = False  # of mma: the last step along K is left to the next such product, or to a CatchUp
    takes_turn: bool = False  # once its registers are ready, and not before

    @property
    def accumulator_dtype(self) -> DType:
        return self.dtype if self.instruction == "fma" else i32 if self.dtype is i8 else f32

    @property
    def part(self) -> tuple[int, int]:
        return -(-self.shape[0] // self.rows), -(-self.shape[1] // self.columns)

    @property
    def step(self) -> int:
        """How far along K one instruction goes."""
        return STEP_BYTES // self.dtype.size

    @property
    def slab(self) -> int:
        """How many rows one instruction covers."""
        return 64 if self.instruction == "wgmma" else 16

    @property
    def width(self) -> int:
        """How many columns one wgmma covers."""
        unit = 16 if self.dtype is i8 else 8
        return max(n for n in range(unit, self.widest + 1, unit) if self.part[1] % n == 0)

    def accumulator(self) -> Layout:
        height, width = self.part
        if self.instruction != "fma":
            return self._tensor_layout(self.shape, Digit(self.columns, 1, width), width)
        run = math.gcd(width, self.shape[1], VECTOR_BYTES // self.dtype.size)
        threads = [
            Digit(self.columns, 1, run),
            Digit(self.rows, 0, 1),
            Digit(self.threads // self.rows // self.columns),
        ]
        slots = [Digit(run, 1, 1), Digit(width // run, 1, run * self.columns), Digit(height, 0, self.rows)]
        return Layout.of(self.shape, threads, slots)

    def left_operand(self, depth: int) -> Layout:
        """A 16-bit left operand in registers. It is an accumulator's layout, so one product can feed the next."""
        return self._tensor_layout((self.shape[0], depth), Digit(self.columns), depth)

    def _tensor_layout(self, shape: tuple[int, int], across: Digit, width: int) -> Layout:
        threads = [*LANES, Digit(self.slab // 16, 0, 16), Digit(self.rows, 0, self.part[0]), across]
        threads.append(Digit(self.threads // math.prod(digit.extent for digit in threads)))
        return Layout.of(
            shape, threads, [*PIECE, Digit(width // 8, 1, 8), Digit(self.part[0] // self.slab, 0, self.slab)]
        )

    def __str__(self) -> str:
        timing = " async" * self.asynchronous + " lagging" * self.lags
        return f"{self.instruction}<{self.dtype}, {self.rows}x{self.columns}>{timing}"


def widest_wgmma(registers: int) -> int:
    """One instruction must fit in the registers that a thread has at the launch, however many it takes later."""
    return min(WIDEST_WGMMA, 2 * (registers - BESIDE_WGMMA))


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def partition(
    instruction: Instruction, dtype: DType, shape: tuple[int, int], threads: int, whole_rows: bool
) -> GemmPlan | None:
    """The best way to split the result, or None if the instruction can't cover it.

    With `whole_rows`, each row stays within one warp where possible, which row reductions and chained products like.
    """
    unit = {"wgmma": WARPGROUP, "mma": WARP, "fma": 1}[instruction]
    if threads % unit:
        return None
    workers = threads // unit
    plans = [
        GemmPlan(instruction, dtype, shape, rows, columns, threads)
        for rows in divisors(workers)
        for columns in divisors(workers // rows)
    ]
    if instruction != "fma":
        across = 16 if instruction == "wgmma" else 8
        plans = [p for p in plans if shape[0] % (p.rows * p.slab) == 0 and shape[1] % (p.columns * across) == 0]

    def cost(plan: GemmPlan) -> tuple[int, ...]:
        height, width = plan.part
        by_rows = instruction == "wgmma" or (whole_rows and instruction == "mma")
        return height * width, plan.columns if by_rows else height + width, plan.rows * plan.columns, plan.rows

    return min(plans, key=cost, default=None)
