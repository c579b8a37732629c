"""TileLang's casts to float8_e5m2 saturate. The IR's give infinity, as NumPy's and torch's do."""

from __future__ import annotations

from typing import Any

from tilec import ir


def with_saturating_casts(body: ir.Block) -> ir.Block:
    """float8_e5m2(x)      =>      float8_e5m2(select(x > 57344, 57344, select(x < -57344, -57344, x)))"""
    lowest, highest = ir.e5m2.limits

    def may_overflow(source: ir.DType, target: ir.DType) -> bool:
        return target is ir.e5m2 is not source and source.limits[1] > highest

    def saturated(node: Any) -> Any:
        match node:
            case ir.Call("cast", (value,), dtype) if may_overflow(value.dtype, dtype):
                value = ir.cast(value, value.dtype.computed_in or value.dtype)
                within = ir.select(value < lowest, lowest, value) if value.dtype.kind != "uint" else value
                return ir.cast(ir.select(value > highest, highest, within), dtype)
            case ir.Copy(source, target) if may_overflow(source.dtype, target.dtype):
                build = ir.Builder(node.location)
                with build.parallel(source.shape) as at:
                    value = build.let(source[at].load())
                    build.store(target[at], saturated(ir.cast(value, ir.e5m2)))
                return build.finish()[0].replace(annotations=node.annotations)
        return node

    return ir.rewrite(body, saturated)
