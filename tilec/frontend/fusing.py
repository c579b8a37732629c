"""Which products of floats are fused with sums into an FMA, which rounds once.

Left to itself, the C++ compiler contracts `a * b + c` where the product comes straight to the sum in a register and has
few other uses. Another variant may put a select or shared memory between the two, and so round differently.
"""

from __future__ import annotations

from typing import TypeVar

from tilec import ir

T = TypeVar("T")


def without_fusing(body: ir.Block) -> ir.Block:
    """For the dialects' options that forbid it. A GEMM is one operation, and stays as it is."""

    def rounded(block: ir.Block) -> ir.Block:
        return ir.rewrite(block, lambda node: node.replace(name="mul_rn") if _is_product(node) else node)

    return rounded(ir.rewrite_procedures(body, rounded))


def with_explicit_fusing(program: ir.Program) -> ir.Program:
    """Settle it here, for every variant alike, and leave the C++ compiler no choice.

    t = a * b              t = a * b
    y[i] = c - t    =>     y[i] = fma(-a, b, c)
    """
    return program.replace(kernels=_fused(ir.rewrite_procedures(program.kernels, _fused)), contracts=False)


def _fused(tree: T) -> T:
    lets = ir.find(tree, ir.Let)
    named = {let.var: let.value for let in lets if _is_product(let.value) and not ir.find(let.value, ir.Load)}

    def factors(term: ir.Expr) -> tuple[ir.Expr, ...]:
        value = named.get(term, term) if isinstance(term, ir.Var) else term
        return value.args if isinstance(value, ir.Call) and _is_product(value) else ()

    def fused(node: ir.Node) -> ir.Node:
        match node:
            case ir.Call("add" | "sub" as name, (left, right)) if pair := factors(left):
                return ir.call("fma", *pair, right if name == "add" else -right)
            case ir.Call("add" | "sub" as name, (left, right)) if pair := factors(right):
                return ir.call("fma", pair[0] if name == "add" else -pair[0], pair[1], left)
        return node

    return ir.rewrite(tree, fused, ir.Call)


def _is_product(node: ir.Node) -> bool:
    return isinstance(node, ir.Call) and node.name == "mul" and node.dtype in (ir.f32, ir.f64)
