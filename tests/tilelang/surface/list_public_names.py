"""Print `public_names.txt`. Run it with a Python that has the real TileLang."""

import contextlib
import importlib
import pkgutil
import sys
import textwrap
import types

import tilelang

TVM = ("tvm", "tvm.arith", "tvm.ir", "tvm.runtime", "tvm.target", "tvm.tirx")
# tilec refuses whatever is in these, so only their own names are listed, and not those of the modules within.
OF_ONE_PIECE = """
    analysis ascend autodd carver.roller carver.template cpu cuda.op instrumentation jit.adapter metal rocm tileop tools
    webgpu language.common language.eager language.tir
"""


def is_public(name):
    return not name.startswith("_") or (name.startswith("__") and not name.endswith("__"))


def is_own(module, name, value):
    """Defined in it or below it, or else exported: what a module merely uses is left out."""
    home = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None) or ""
    if f"{home}.".startswith(f"{module.__name__}.") or name in getattr(module, "__all__", ()):
        return True
    is_exporter = module.__name__ in ("tilelang", "tilelang.utils", "tvm", "tvm.tirx")
    return is_exporter and home.startswith(("tilelang", "tvm"))


def main():
    for found in pkgutil.walk_packages(tilelang.__path__, "tilelang.", onerror=lambda name: None):
        if all(map(is_public, found.name.split("."))) and "3rdparty" not in found.name:
            with contextlib.suppress(Exception):
                importlib.import_module(found.name)
    within = tuple(f"tilelang.{name}." for name in OF_ONE_PIECE.split())
    print(f"# TileLang {tilelang.__version__}: each module, and then its names.")
    for path, module in sorted(sys.modules.items()):
        if (path in TVM or path.partition(".")[0] == "tilelang") and all(map(is_public, path.split("."))):
            is_listed = not path.startswith(within) and path not in (
                "tilelang.cuda.language",
                "tilelang.language.common",
            )
            names = [name for name, value in vars(module).items() if is_public(name) and is_own(module, name, value)]
            print(textwrap.fill(" ".join([path, *sorted(names) * is_listed]), 120, subsequent_indent="    "))


if __name__ == "__main__":
    main()
