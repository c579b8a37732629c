"""The arguments that are not passed on as they come: those for pointers, and tensors in mapped host memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tilec import ir
from tilec.runtime import HOST, Layout, View, get_device, view_of
from tilec.runtime.cuda import libcuda
from tilec.runtime.selection import device_for_dialect
from tilec.tilelang.host.instances import is_array
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import Symbol

Params = Sequence[Argument | Symbol]


class _Memory:
    def __init__(self, view: View, owner: Any) -> None:
        self._view, self._owner = view, owner
        self.shape = view.layout.shape

    def __tilec_view__(self) -> View:
        return self._view


def at_pointers(params: Params, args: Sequence[Any], pointers: Collection[str]) -> Sequence[Any]:
    """For a `T.ptr` the caller gives an address, or any array that starts there."""
    sizes: dict[ir.Expr, ir.Expr] = {}
    pairs = list(zip(params, args, strict=True))
    for param, arg in (pair for pair in pairs if pair[0].name not in pointers):
        shape = [arg] if isinstance(param, Symbol) else param.declared.from_array(getattr(arg, "shape", ()), ())[0]
        given = zip([param.expr] if isinstance(param, Symbol) else param.extents, shape, strict=False)
        sizes |= {size: ir.const(value, size.dtype) for size, value in given if isinstance(size, ir.Var)}
    return [_at_pointer(param, arg, sizes) if param.name in pointers else arg for param, arg in pairs]


def _at_pointer(param: Argument | Symbol, arg: Any, sizes: Mapping[ir.Expr, ir.Expr]) -> Any:
    given = None if isinstance(arg, int) else view_of(arg)
    if isinstance(param, Symbol):
        return given.address if given else arg
    declared = (param.extents, param.declared.steps or ir.dense_strides(param.extents))
    shape, strides = (tuple(map(ir.constant_of, ir.substitute(part, sizes))) for part in declared)
    if None in shape + strides:
        return arg  # its own shape gives the sizes
    layout = Layout(*param.declared.as_array(shape, strides), given.layout.place if given else get_device().place)
    if given is None:
        return _Memory(View(arg, layout), None)
    needed, present = layout.byte_range()[1], given.layout.byte_range()[1]
    if needed > present:
        raise ValueError(f"argument `{param.name}` has {present} bytes, but the tensor laid over it needs {needed}")
    return _Memory(given._replace(layout=layout._replace(writable=given.layout.writable)), arg)


def as_mapped(params: Params, args: Sequence[Any], mapped: Collection[str]) -> Sequence[Any]:
    """Host memory under the address that the GPU has for it. The emulator reaches any host memory as it is."""
    pairs = list(zip(params, args, strict=True))
    others = (view_of(arg).layout.place for param, arg in pairs if param.name not in mapped and is_array(arg))
    device = device_for_dialect(next((place for place in others if place is not None), None))
    if device.is_emulator:
        return args
    return [_mapped(param.name, arg, device) if param.name in mapped else arg for param, arg in pairs]


def _mapped(name: str, arg: Any, gpu: Any) -> _Memory:
    view = view_of(arg)
    if view.layout.place not in (HOST, None):
        raise ValueError(f"argument `{name}` is on a GPU, but it is declared to be in mapped host memory")
    address, (start, end) = view.address, view.layout.byte_range()
    if 0 not in view.layout.shape:
        with gpu.context():
            first, last = (libcuda.mapped_address(address + offset) for offset in (start, end - 1))
        if not first or last - first != end - 1 - start:
            raise ValueError(f"argument `{name}` must be in pinned or registered host memory, as from pin_memory=True")
        address = first - start
    return _Memory(view._replace(address=address, layout=view.layout._replace(place=gpu.place)), arg)
