"""For the options, in either dialect, that forbid fusing a product with a sum."""

from __future__ import annotations

from tilec import ir


def without_fusing(body: ir.Block) -> ir.Block:
    """Round each product of floats by itself. A GEMM is one operation, and stays as it is."""

    def rounded(node: ir.Node) -> ir.Node:
        is_product = isinstance(node, ir.Call) and node.name == "mul" and node.dtype in (ir.f32, ir.f64)
        return node.replace(name="mul_rn") if is_product else node

    return ir.rewrite(body, rounded)
