"""Refuses a Python that is too old. A built package has no metadata by which an installer could."""

import sys

OLDEST_PYTHON = (3, 11)

if sys.version_info < OLDEST_PYTHON:
    raise ImportError(
        "kernels built by tilec need Python {}.{} or later, and this is {}.{}".format(*OLDEST_PYTHON, *sys.version_info)
    )
