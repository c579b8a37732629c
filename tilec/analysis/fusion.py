"""Whether a kernel's bits depend on which products the C++ compiler fuses with sums.

It makes one FMA of `a * b + c`, with one rounding, where the product comes straight to the sum in a register and has
few other uses. Another tiling can put a select or shared memory between the two, or share the product among elements.
"""

from __future__ import annotations

from tilec import ir

PRODUCTS = ("mul", "fast_div", "fast_log", "fast_log10", "fast_tan")  # the approximations end with one


def may_fuse(kernel: ir.Kernel) -> bool:
    """Whether some product of floats may reach a sum unchanged, through any variables, tiles and arrays."""
    holders: set[object] = set()

    def is_product(value: ir.Expr) -> bool:
        match value:
            case ir.Call("select" | "neg" | "abs", args):
                return any(map(is_product, args))
            case ir.Call(name):
                return name in PRODUCTS and value.dtype.is_float
            case ir.Load(source):
                return source.buffer.memory in holders
        return value in holders

    known = -1
    while known < (known := len(holders)):
        for op in ir.ops_in(kernel.body):
            match op:
                case ir.Let(var, value) if is_product(value):
                    holders.add(var)
                case ir.Store(target, value) if is_product(value):
                    holders.add(target.buffer.memory)
                case ir.Copy(src, dst) if src.buffer.memory in holders and src.dtype is dst.dtype:
                    holders.add(dst.buffer.memory)
    sums = (call for call in ir.find(kernel.body, ir.Call) if call.name in ("add", "sub"))
    return any(is_product(term) for call in sums for term in call.args)
