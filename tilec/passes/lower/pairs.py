"""Compute narrow floats two at a time, as the hardware can, to the same bits."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts

FRACTION_BITS = {ir.f16: 10, ir.bf16: 7}
ARITHMETIC = {"add": "tc::add_pairs", "sub": "tc::subtract_pairs", "mul": "tc::multiply_pairs"}
LONGEST = 200  # parts of an expression, beyond which it is not written twice


class Field(NamedTuple):
    """The integer `(word >> shift & mask ^ flip) + offset`."""

    word: ir.Expr
    shift: ir.Expr
    mask: int
    offset: int
    flip: int = 0


def in_pairs(block: ir.Block, facts: Facts) -> ir.Block:
    """
    for i in range(64)                          for i in range(0, 64, 2)
      p[i] = float16(s[i] * r)            =>      tc::round_pair(&p[i], s[i] * r, s[i + 1] * r)

    for e in range(8)                           for e in range(0, 8, 2)
      w[e] = float16(q[e] >> 4 & 15) * s  =>      let fields = tc::field_pair<f16, 15, 0>(q[e], 4, q[e + 1], 4)
                                                  tc::set_pair(&w[e], tc::multiply_pairs<f16>(fields, tc::pair(s, s)))
    """

    def paired(loop: Any) -> Any:
        match loop:
            case ir.For(var, ir.Const(0), ir.Const(count), ir.Const(1), (*others, ir.Store(target, value) as store)):
                array, lets = target.buffer, [op for op in others if isinstance(op, ir.Let)]
                is_own = array.scope is ir.Scope.LOCAL and _start_of(target, var, facts) is not None
                is_read = any(access.reads and access.buffer is array for access in loop.accesses())
                if not is_own or is_read or count % 2 or lets != others:
                    return loop
                for let in reversed(lets):
                    value = ir.substitute(value, {let.var: let.value}) if value.length < LONGEST else value
                if lets and value.length >= LONGEST:
                    return loop
                build = ir.Builder(store.location)
                _Pairs(build, var, facts).store(target, value)
                return loop.replace(step=ir.const(2), body=body) if (body := build.finish()) else loop
        return loop

    return ir.rewrite_ops(block, paired)


def _start_of(target: ir.View, var: ir.Var, facts: Facts) -> ir.Expr | None:
    """If the loop counts up through whole pairs of its registers, the first."""
    if len(target.indices) != 1:
        return None
    start = (Linear.of(target.indices[0]) - Linear.of(var)).expr()
    return start if facts.is_multiple(start, 2) and var not in ir.find(start, ir.Var) else None


class _Pairs:
    def __init__(self, build: ir.Builder, var: ir.Var, facts: Facts) -> None:
        self.build, self.var, self.facts = build, var, facts

    def both(self, *values: ir.Expr) -> tuple[ir.Expr, ...]:
        return (*values, *ir.substitute(values, {self.var: self.var + 1}))

    def store(self, target: ir.View, value: ir.Expr) -> None:
        """It emits nothing if pairs would be no quicker."""
        match value:
            case ir.Call("cast", (wide,)) if wide.dtype is ir.f32 and value.dtype in (*FRACTION_BITS, ir.e4m3):
                # In the nested loops of an accumulator's layout, the C++ compiler finds these by itself.
                if target.indices == (self.var,):
                    self.build.intrinsic("tc::round_pair", ir.Address(target), *self.both(wide))
            case ir.Call(name) if value.dtype in FRACTION_BITS and (name in ARITHMETIC or self.field(value)):
                self.build.intrinsic("tc::set_pair", ir.Address(target), self.pair(value))

    def pair(self, value: ir.Expr) -> ir.Expr:
        dtype, evaluate = value.dtype, self.build.evaluate
        if field := self.field(value):
            operands, template = self.both(field.word, field.shift), (dtype, *field[2 : 5 if field.flip else 4])
            return evaluate("tc::field_pair", ir.u32, *operands, name="fields", template=template)
        match value:
            case ir.Call(name, operands) if name in ARITHMETIC:
                return evaluate(ARITHMETIC[name], ir.u32, *map(self.pair, operands), name="pair", template=(dtype,))
            case ir.Call("cast", (wide,)) if wide.dtype is ir.f32:
                return evaluate("tc::pack", ir.u32, *self.both(wide), name="pair", template=(dtype,))
        return evaluate("tc::pair", ir.u32, *self.both(value), name="pair")

    def field(self, value: ir.Expr) -> Field | None:
        """If it converts an integer that is small enough to be the fraction of such a float."""
        if not (isinstance(value, ir.Call) and value.name == "cast" and value.args[0].dtype.is_integer):
            return None
        number, room = self.plain(value.args[0]), 1 << FRACTION_BITS[value.dtype]
        line = Linear.of(number) if number.dtype is ir.i32 else Linear.of_term(number)
        match [(self.plain(term), scale) for term, scale in line.terms.items()]:
            case [(ir.Call("bitand", (masked, ir.Const(mask))), 1)] if 0 < mask < room >= abs(line.offset):
                match self.plain(masked):
                    case ir.Call("shr", (word, shift)) if word.dtype.bits <= 32:
                        least, most = self.facts.bounds(shift)
                        if least >= 0 and most < min(word.dtype.bits, 33 - mask.bit_length()):
                            return Field(ir.cast(word, ir.i32), ir.cast(shift, ir.i32), mask, line.offset)
                return Field(ir.cast(masked, ir.i32), ir.const(0), mask, line.offset)
        low, high = self.facts.bounds(number)
        is_small = high - low < room >= abs(low)
        if is_small and number.dtype is ir.i8:
            return (
                Field(ir.cast(ir.bitcast(number, ir.u8), ir.i32), ir.const(0), 255, -128, 128) if room > 255 else None
            )
        return Field(ir.cast(number, ir.i32) - low, ir.const(0), room - 1, low) if is_small else None

    def plain(self, number: ir.Expr) -> ir.Expr:
        """Without the casts that leave its value as it is."""
        while isinstance(number, ir.Call) and number.name == "cast" and number.args[0].dtype.is_integer:
            (low, high), (least, most) = self.facts.bounds(number.args[0]), number.dtype.limits
            if low < least or high > most:
                break
            number = number.args[0]
        return number
