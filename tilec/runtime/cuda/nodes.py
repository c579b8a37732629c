"""Nodes of a graph that no call on a stream makes: child graphs, branches and loops. Each joins a running capture.

A kernel of one thread reads the flag and sets a *condition*, which the node that follows it tests:

    if      set c ─ IF c [ body ]
    while   set c ─ WHILE c [ body ─ set c ]
"""

from __future__ import annotations

import ctypes
import struct
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

from ..device import Code
from . import libcuda
from .contexts import Context, Contexts
from .launchers import LibcudaLauncher

FIRST_CUDA = 12, 4
_CONDITIONAL, _IF, _WHILE, _REPLACE_DEPENDENCIES = 13, 0, 1, 1
_SETTER = b"""\
.version 8.4
.target sm_80
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);
.visible .entry set_condition(.param .u64 condition, .param .u64 flag, .param .u32 is_negated) {
  .reg .b64 %handle, %address;
  .reg .b32 %value, %flip;
  ld.param.u64 %handle, [condition];
  ld.param.u64 %address, [flag];
  ld.param.u32 %flip, [is_negated];
  ld.u32 %value, [%address];
  min.u32 %value, %value, 1;
  xor.b32 %value, %value, %flip;
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %handle;
    st.param.b32 [second], %value;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}
"""


class _NodeParams(ctypes.Structure):
    """CUgraphNodeParams, of 256 bytes, around a CUDA_CONDITIONAL_NODE_PARAMS."""

    _fields_ = (
        ("type", c_int), ("reserved", c_int * 3),
        ("condition", c_uint64), ("kind", c_int), ("count", c_uint), ("bodies", ctypes.POINTER(c_void_p)),
        ("context", c_void_p), ("unused", c_uint64 * 26),
    )  # fmt: skip


def frontier(stream: int) -> tuple[int, list[int]]:
    """The graph that the stream is captured into, and the nodes that its next one must follow."""
    graph, nodes, count = c_void_p(), ctypes.POINTER(c_void_p)(), c_size_t()
    libcuda.call("cuStreamGetCaptureInfo_v2", stream, byref(c_int()), None, byref(graph), byref(nodes), byref(count))
    return graph.value or 0, [nodes[index] for index in range(count.value)]


def append(stream: int, function: str, content: object) -> None:
    """Add a node after the stream's work so far, and before the rest."""
    graph, nodes = frontier(stream)
    node = c_void_p(libcuda.get_handle(function, graph, (c_void_p * len(nodes))(*nodes), len(nodes), content))
    libcuda.call("cuStreamUpdateCaptureDependencies", stream, byref(node), 1, _REPLACE_DEPENDENCIES)


class Conditions:
    """Makes and sets the conditions of one context."""

    def __init__(self, contexts: Contexts, context: Context) -> None:
        code = Code("set_condition", "sm_80", (), 0, 1, lambda kind: _SETTER)
        with context.beside_capture():
            self._context, self._setter = context, LibcudaLauncher(code, _SETTER, contexts, context)

    def create(self, stream: int) -> int:
        return libcuda.get_handle("cuGraphConditionalHandleCreate", frontier(stream)[0], self._context.handle, 0, 0)

    def set(self, stream: int, condition: int, flag: int, is_negated: bool = False) -> None:
        self._setter.launch((1, 1, 1), struct.pack("<QQI", condition, flag, is_negated), stream)

    def append_node(self, stream: int, condition: int, repeats: bool) -> int:
        """Returns its body, which is an empty graph."""
        params = _NodeParams(_CONDITIONAL, condition=condition, count=1, context=self._context.handle)
        params.kind = _WHILE if repeats else _IF
        append(stream, "cuGraphAddNode", byref(params))
        return int(params.bodies[0])
