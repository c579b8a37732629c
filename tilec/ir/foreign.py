"""A call of C++ that is not tilec's: a function of CUDA's, or one that the user wrote.

    foreign function='load16', args=[pointer(v[0], writes), pointer(x[i])] code='load16(tc_0, tc_1)'

It is an intrinsic whose row is read off its text, and whose pointers may lead anywhere in their buffers. So those keep
the layout that they were declared with (`Buffer.is_pinned`), and nothing is known of which elements it reaches.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from tilec.diagnostics import Location
from tilec.ir.dtypes import i32, i64, u64
from tilec.ir.intrinsics import Effects
from tilec.ir.memory import Buffer, View
from tilec.ir.ops import Access, Mode
from tilec.ir.thread_ops import Address, Intrinsic


@dataclass(frozen=True)
class Snippet:
    """C++ for the file's scope."""

    text: str
    location: Location | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"<{self.text.count(chr(10)) + 1} lines>"


@dataclass(frozen=True)
class Pointer(Address):
    writes: bool = False  # it may read in any case


@dataclass(frozen=True)
class ForeignEffects(Effects):
    is_uniform: bool = False  # threads that give it the same operands get the same from it
    sees_grid: bool = False  # it reads the block's index, so blocks must be launched as the grid is written
    is_async: bool = False  # what it starts may go on after it returns
    # Its author orders its accesses to a tile with other threads' reads of it, and with other such calls.
    is_ordered_by_hand: bool = False

    def __str__(self) -> str:
        return self.convergence.name.lower()


@dataclass(frozen=True, eq=False)
class Foreign(Intrinsic):
    """`function` is only what it is called. Its arguments are expressions and pointers."""

    code: str = field(default="", kw_only=True)  # an expression, in which they are `tc_0`, `tc_1` and so on
    sources: tuple[Snippet, ...] = field(default=(), kw_only=True)  # what must come before that
    replay: Foreign | None = field(default=None, kw_only=True)  # gives a backward pass the same result again

    @cached_property
    def effects(self) -> ForeignEffects:
        assert isinstance(self.declared, ForeignEffects)
        return self.declared

    @cached_property
    def pointed_at(self) -> list[Access]:
        pointers = [arg for arg in self.args if isinstance(arg, Pointer)]
        written = {pointer.element.buffer for pointer in pointers if pointer.writes}
        buffers = dict.fromkeys(pointer.element.buffer for pointer in pointers)
        return [Access(_anywhere(buffer), Mode.UPDATE if buffer in written else Mode.READ) for buffer in buffers]

    @property
    def keeps_pointers(self) -> bool:
        """Whether their memory may be used after it returns: by a copy in flight, or through its result."""
        return self.effects.is_async or (self.result is not None and self.result.dtype in (i64, u64))

    @property
    def takes_words(self) -> bool:
        """Whether it is given 64-bit integers, which may be addresses."""
        dtypes = (arg.element.dtype if isinstance(arg, Pointer) else arg.dtype for arg in self.args)
        return any(dtype in (i64, u64) for dtype in dtypes)


def _anywhere(buffer: Buffer) -> View:
    """A view's extents are constants."""
    return buffer.view(
        [extent if isinstance(extent, int) else int(i32.limits[1]) for extent in buffer.shape], lambda *at: at
    )
