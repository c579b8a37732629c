"""An ahead-of-time compiler for GPU tile kernels.

PYTEST_DONT_REWRITE: without this mark, pytest warns when it finds the package of a plug-in already imported.
"""

from typing import Any as _Any

from tilec.toolchain import own_code  # noqa: F401 (first, as it notes the time)

# isort: split
from tilec import compat
from tilec.build.exports import export
from tilec.hooks.interpreter import install

__version__ = "0.1.0"
__all__ = ["compat", "export", "install"]


def load_ipython_extension(shell: _Any) -> None:
    """`%load_ext tilec`"""
    from importlib import import_module

    import_module("tilec.cli.notebook").load(shell)
