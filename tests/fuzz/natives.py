"""The foreign functions that random programs call: each in C++, and in NumPy for the model."""

import numpy as np
from cells import Cells

import tilec.warp as wp

SOURCE = """
template <class T> __device__ float peek(const T* from, int at) { return from[at]; }
template <class T> __device__ void poke(T* to, int at, float value) { to[at] = T(value); }
"""


def peek(cells: Cells, at):
    return cells[np.unravel_index(np.asarray(at) % cells.data.size, cells.shape)].astype(float)


def poke(cells: Cells, at, value):
    cells[np.unravel_index(np.asarray(at) % cells.data.size, cells.shape)] = value


BY_NAME = {"peek": peek, "poke": poke, "fabsf": np.abs}


def _native(snippet, model):
    def decorate(stub):
        function = wp.func_native(snippet)(stub)
        function.overloads[0].python = model  # what a call from outside a kernel runs
        return function

    return decorate


@_native("return t.data(at);", peek)
def tile_peek(t, at: int) -> float: ...


@_native("t.data(at) = value;", poke)
def tile_poke(t, at: int, value: float): ...


@_native("WP_TILE_SYNC();", lambda: None)
def sync(): ...
