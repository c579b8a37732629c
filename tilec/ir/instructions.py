"""What the IR knows of the hardware's GEMM and copy instructions. `targets/generations.py` has a row for each.

A tensor-core instruction gives each warp 16x8 pieces of the result, in which lane `l` holds columns `l % 4 * 2` and the
next, of rows `l // 4` and `l // 4 + 8`. `mma` works on one piece. `wgmma` stacks four warps into 64 rows, and spans up
to 32 pieces across. `fma` is ordinary arithmetic, on a small block of the result in each thread's registers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilec.ir.dtypes import DType, f32, i8, i32
from tilec.ir.layout import Digit, Layout

LANES = (Digit(4, 1, 2), Digit(8, 0, 1))
PIECE = (Digit(2, 1, 1), Digit(2, 0, 8))


@dataclass(frozen=True, eq=False)
class MmaInstruction:
    name: str
    threads: int  # that issue one together
    rows: int  # of the result that one covers
    widest: int  # and the most columns
    column_unit: int  # the columns of each worker's part are a multiple of this
    step_bytes: int  # of each operand row that one consumes
    operands: Mapping[DType, DType]  # for each type that it serves, the type in which it takes it; float32 is TF32
    is_async: bool = False  # it runs beside the threads, and reads shared memory itself, through the async proxy

    @property
    def is_scalar(self) -> bool:
        return self.threads == 1

    @property
    def is_synchronous(self) -> bool:
        """On tensor cores, but with operands that the threads load into registers."""
        return not (self.is_scalar or self.is_async)


@dataclass(frozen=True, eq=False)
class CopyEngine:
    """A way from global to shared memory that passes no register."""

    name: str
    is_bulk: bool  # one thread starts a whole box, through the async proxy; otherwise each thread copies its vectors
    alignment: int  # in bytes, of the addresses and the lengths of the rows that it moves
    longest_box: int = 1  # in elements, along any axis
    highest_rank: int = 1  # of an array

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class GemmPlan:
    """How a thread group divides a GEMM."""

    instruction: MmaInstruction
    dtype: DType  # of the operands; for fma, of the arithmetic
    shape: tuple[int, int]  # of the result
    rows: int  # the result is split into rows x columns parts: one for each warpgroup, warp or thread
    columns: int
    threads: int
    widest: int  # the most columns that the registers allow one instruction
    asynchronous: bool = False  # a later AwaitGemms completes it
    double_buffered: bool = False  # of mma: the last step along K is left to the next such GEMM, or to a DrainGemm
    awaits_ping_pong: bool = False  # it does a PingPongWait itself, once its registers are ready

    @property
    def accumulator_dtype(self) -> DType:
        return self.dtype if self.instruction.is_scalar else i32 if self.dtype is i8 else f32

    @property
    def part(self) -> tuple[int, int]:
        return -(-self.shape[0] // self.rows), -(-self.shape[1] // self.columns)

    @property
    def step(self) -> int:
        """How far along K one instruction goes."""
        return self.instruction.step_bytes // self.dtype.size

    @property
    def slab(self) -> int:
        """How many rows one instruction covers."""
        return self.instruction.rows

    @property
    def width(self) -> int:
        """How many columns one instruction covers."""
        unit = min(16 if self.dtype is i8 else 8, self.widest)
        return max(n for n in range(unit, self.widest + 1, unit) if self.part[1] % n == 0)

    def accumulator(self) -> Layout:
        height, width = self.part
        if not self.instruction.is_scalar:
            return self._tensor_layout(self.shape, Digit(self.columns, 1, width), width)
        vector = math.gcd(width, self.shape[1], self.instruction.step_bytes // self.dtype.size)
        threads = [
            Digit(self.columns, 1, vector),
            Digit(self.rows, 0, 1),
            Digit(self.threads // self.rows // self.columns),
        ]
        registers = [Digit(vector, 1, 1), Digit(width // vector, 1, vector * self.columns), Digit(height, 0, self.rows)]
        return Layout.of(self.shape, threads, registers)

    def left_operand(self, depth: int) -> Layout:
        """A 16-bit left operand in registers. It is an accumulator's layout, so one GEMM can feed the next."""
        return self._tensor_layout((self.shape[0], depth), Digit(self.columns), depth)

    def _tensor_layout(self, shape: tuple[int, int], across: Digit, width: int) -> Layout:
        threads = [*LANES, Digit(self.slab // 16, 0, 16), Digit(self.rows, 0, self.part[0]), across]
        threads.append(Digit(self.threads // math.prod(digit.extent for digit in threads)))
        return Layout.of(
            shape, threads, [*PIECE, Digit(width // 8, 1, 8), Digit(self.part[0] // self.slab, 0, self.slab)]
        )

    def __str__(self) -> str:
        timing = " async" * self.asynchronous + " double-buffered" * self.double_buffered
        return f"{self.instruction.name}<{self.dtype}, {self.rows}x{self.columns}>{timing}"
