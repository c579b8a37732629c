"""Random numbers. Each thread has a generator of its own, whose stream is cuRAND's."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import current, fault, suggest
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.effects import as_expression
from tilec.tilelang.language.values.scalars import convert, wrap
from tilec.tilelang.language.values.trace import builder, launch

GROUP = "Random numbers"


def _for_the_kernel(name: str, dtype: ir.DType, size: int) -> ir.Buffer:
    """An array of zeros that lasts to the kernel's end, whichever branch asks for it."""
    build = builder()
    with current().emitting_into(build.blocks[1]):
        array = build.alloc(name, dtype, (size,), ir.Scope.LOCAL)
        with build.unrolled(size) as index:
            build.store(array[index], 0)
    return array


class Generator:
    """Philox. It makes floats of words as cuRAND does: uniform ones in (0, 1], and normal ones in pairs."""

    START, NEXT, WORDS = "tc::philox_start", "tc::philox_next", 11
    NAME: ClassVar[str] = "curandStatePhilox4_32_10_t"

    def __init__(self) -> None:
        self.state = _for_the_kernel("generator", ir.u32, self.WORDS)
        self.spares = {dtype: _for_the_kernel("", dtype, 2) for dtype in (ir.f32, ir.f64)}  # whether it has one; it

    def start(self, *position: ir.Expr) -> None:
        builder().intrinsic(self.START, self.state, *position)
        for spare in self.spares.values():
            builder().store(spare[0], 0)

    def word(self) -> ir.Expr:
        return builder().evaluate(self.NEXT, ir.u32, self.state)

    def uniform(self, dtype: ir.DType) -> ir.Expr:
        return ir.cast(self.word(), dtype) * 2.0**-32 + (2.0**-33 if dtype is ir.f32 else 2.0**-32)

    def fine_uniform(self, dtype: ir.DType) -> ir.Expr:
        """With all the bits that its type holds."""
        if dtype is ir.f32:
            return self.uniform(dtype)
        low, high = (ir.cast(self.word(), ir.u64) for _ in range(2))
        return ir.cast(low ^ high << 21, dtype) * 2.0**-53 + 2.0**-54

    def normal(self, dtype: ir.DType) -> ir.Expr:
        """By Box and Muller's transform."""
        build, (has_spare, spare) = builder(), (self.spares[dtype][index] for index in range(2))
        result = build.variable("normal", spare.load())
        with build.when(ir.call("eq", has_spare.load(), 0)):
            radius = build.let(ir.call("sqrt", ir.call("log", self.fine_uniform(dtype)) * -2.0), "radius")
            angle = build.let(self.fine_uniform(dtype) * math.tau, "angle")
            build.store(result, radius * ir.call("sin", angle))
            build.store(spare, radius * ir.call("cos", angle))
        build.store(has_spare, 1 - has_spare.load())
        return result.load()


class Xorwow(Generator):
    START, NEXT, WORDS = "tc::xorwow_start", "tc::xorwow_next", 6
    NAME = "curandStateXORWOW_t"

    def uniform(self, dtype: ir.DType) -> ir.Expr:
        return super().uniform(dtype) if dtype is ir.f32 else self.fine_uniform(dtype)


class Mrg(Generator):
    """Its draws fall a little short of 32 bits, and are stretched."""

    START, NEXT, WORDS = "tc::mrg_start", "tc::mrg_next", 6
    NAME = "curandStateMRG32k3a_t"

    def word(self) -> ir.Expr:
        return ir.cast(ir.cast(super().word(), ir.f64) * 1.000000048662, ir.u32)

    def uniform(self, dtype: ir.DType) -> ir.Expr:
        return ir.cast(ir.cast(super().word(), ir.f64) * 2.3283065498378288e-10, dtype)

    fine_uniform = uniform


GENERATORS = {kind.NAME: kind for kind in (Generator, Xorwow, Mrg)}


@builtin(GROUP)
def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = Generator.NAME) -> None:
    """Start this thread's generator, `off` words into sequence `seq`: by default, its number in the grid."""
    opened = launch("T.rng_init")
    if generator not in GENERATORS:
        raise fault(ValueError, f"there is no generator {generator!r}", hint=suggest(str(generator), GENERATORS))
    if seq is None:
        indices = [ir.cast(index, ir.i64) for index in (*opened.blocks[::-1], ir.THREAD)]
        seq = wrap(ir.flatten(indices, (*opened.grid[::-1], math.prod(opened.threads))))
    if opened.generator is None:
        opened.generator = GENERATORS[generator]()
    if generator != opened.generator.NAME:
        raise CompileError(f"a kernel has one kind of generator, and this one already has {opened.generator.NAME}")
    opened.generator.start(*(convert(value, ir.u64) for value in (seed, seq, off)))


def _generator() -> Generator:
    generator: Generator | None = launch("drawing a random number").generator
    if generator is None:
        raise CompileError("this kernel has no generator yet", hint="call T.rng_init first")
    return generator


@builtin(GROUP)
def rng_rand() -> Any:
    """The next uint32."""
    return as_expression(lambda: wrap(_generator().word()))


@builtin(GROUP)
def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Any:
    """The next float of 32 or 64 bits: "uniform" in (0, 1], or "normal"."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise ValueError(f"`bit` must be 32 or 64 and `dist` 'uniform' or 'normal', not {bit!r} and {dist!r}")
    draw = _generator().normal if dist == "normal" else _generator().uniform
    return as_expression(lambda: wrap(builder().let(draw(ir.f32 if bit == 32 else ir.f64))))
