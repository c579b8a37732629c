"""TileLang's modules that tilec lacks. A file can import them, and fails only if it uses what it imported."""

from __future__ import annotations

from tilec.frontend.registry import Refused, refuse_module
from tilec.tilelang.layout import any_swizzle

MODULES = """
    engine engine.callback engine.lower engine.param quantize utils.target
    carver.template carver.roller carver.roller.rasterization carver.utils
"""
INTRINSICS = "intrinsics intrinsics.mma_macro_generator cuda cuda.intrinsics"


def refused(name: str) -> Refused:
    return Refused(f"tilelang.{name}", "tilec is not built on TVM")


for _name in MODULES.split():
    refuse_module(f"{__package__}.{_name}", refused(_name))
for _name in INTRINSICS.split():
    refuse_module(f"{__package__}.{_name}", refused(_name), make_mma_swizzle_layout=any_swizzle)
