"""A shared tile of run-time size is compiled with a fixed room. The JIT gives it about as much as each call needs."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tilec import ir
from tilec.build.jit import JitKernel
from tilec.build.symbols import Symbols
from tilec.canonicalize.assumptions import Fits
from tilec.runtime import Call, Variant

FINEST, COARSE_UP_TO = 1 << 10, 128 << 10  # bytes. Beyond the second, rounding up further could be what does not fit.


def jit_kernel(program: ir.Program) -> JitKernel:
    return _Resized(program) if ir.find(program, Fits) else JitKernel(program)


def _bucket_of(size: int) -> range:
    """Four to each power of two."""
    step = FINEST if size > COARSE_UP_TO else max(FINEST, 1 << max(0, (size - 1).bit_length() - 3))
    room = max(1, -(-size // step)) * step
    return range(min(size, room - step + 1), room + 1)


class _Resized(JitKernel):
    def __init__(self, program: ir.Program) -> None:
        super().__init__(program)
        symbols = Symbols(program)
        self._tiles = [fits.tile for fits in ir.find(program, Fits)]
        self._needs = [symbols.expression(fits.needed) for fits in ir.find(symbols.program, Fits)]
        self._with_rooms = functools.cache(self._resized)

    def _resized(self, *rooms: int) -> JitKernel:
        pairs = zip(self._tiles, rooms, strict=True)
        tiles = {tile: tile.replace(shape=(tile.dtype.count_in(room),)) for tile, room in pairs}
        return JitKernel(ir.substitute(self.program, tiles))

    def _variants_for(self, call: Call) -> Iterator[Variant]:
        return self._with_rooms(*(call.bucket(need, _bucket_of)[-1] for need in self._needs))._variants_for(call)
