"""Python imports this as it starts, when `tilec run` or `tilec.install()` has put this folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_hidden_sitecustomize() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if importlib.util.find_spec("tilec"):  # a program may start some other Python
    from tilec.hooks.interpreter import adjust

    adjust()
_run_the_hidden_sitecustomize()
