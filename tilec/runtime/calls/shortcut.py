"""Recognises a repeat of a call on torch tensors, without building and hashing its signature, and notes its writes.

After `scale(x, 0.5)`, which writes `x`, the test is in effect:

    def values(arguments):
        a0, a1 = arguments
        if not (are_alike(a0) or type(a0) is Tensor and a0.dtype is float32 and a0.shape == (8,) and ...): return False
        if (v0 := a0.data_ptr()) <= SURELY_AN_ADDRESS and not has_memory(a0): return False
        v1 = as_float(a1)
        bump((a0,))
        return [v0, v1]
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from .. import pytorch
from ..dtypes import number_checker
from ..manifest.entries import Entry
from ..manifest.expressions import to_python
from .plan import Plan

Test = Callable[[Sequence[Any]], Any]  # of a call's arguments; it gives False for a call of another signature

_SAME_TENSOR = (
    "type(a{i}) is type{i} and a{i}.dtype is dtype{i} and a{i}.shape == shape{i} and a{i}.stride() == strides{i}"
    " and a{i}.get_device() == ordinal{i} and not a{i}.is_neg()"
)
_ADDRESS = "if (v{i} := a{i}.data_ptr()) <= {least} and not has_memory(a{i}): return False"


def never(arguments: Sequence[Any]) -> bool:
    return False


class Shortcut:
    """`items` is the signature's part for each argument; a number has one only if its value is fixed.

    An exact one accepts only calls that torch's dispatcher would treat like this one, and autograd would not record.
    """

    def __init__(
        self,
        params: Sequence[Entry],
        subjects: Sequence[str],
        arguments: Sequence[Any],
        items: Sequence[Any],
        is_exact: bool = False,
    ) -> None:
        self._count, self._made_from = len(params), (params, subjects, items)
        self._known: dict[str, Any] = {"has_memory": pytorch.has_memory}
        lines, same, tensors, written = [], [], {}, []
        for i, (param, subject, argument, item) in enumerate(zip(params, subjects, arguments, items, strict=True)):
            if param["kind"] == "array":
                facts = dict(type=type(argument), dtype=argument.dtype, shape=argument.shape, strides=argument.stride())
                facts["ordinal"] = argument.get_device()
                is_on_host = facts["ordinal"] < 0  # as is a tensor with no memory at all
                same.append(_SAME_TENSOR.format(i=i) + f" and a{i}.is_cpu" * is_on_host)
                tensors[f"a{i}"] = argument
                lines.append(_ADDRESS.format(i=i, least=pytorch.SURELY_AN_ADDRESS))
                written += [f"a{i}"] * param.get("written", False)
            else:
                facts = dict(check=number_checker(param["dtype"], subject), fixed=item)
                lines += [f"if type(a{i}) not in (float, int, bool): return False"] * is_exact
                lines.append(f"v{i} = check{i}(a{i})")
                lines += [f"if (v{i},) != fixed{i}: return False"] * (item is not None)
            self._known |= {f"{name}{i}": fact for name, fact in facts.items()}
        if tensors:
            self._known["are_alike"] = pytorch.likeness_test(list(tensors.values()))
            otherwise = "" if is_exact else f" or {' and '.join(same)}"
            lines.insert(0, f"if not (are_alike({', '.join(tensors)}){otherwise}): return False")
        if is_exact and any(tensor.requires_grad for tensor in tensors.values()):
            self._known["is_grad_enabled"] = pytorch.module().is_grad_enabled
            lines.insert(0, "if is_grad_enabled(): return False")
        if written:
            self._known["bump"] = pytorch.version_bumper()
            lines.append(f"bump(({', '.join(written)},))")
        # With too few arguments, a tensor without strides or a bad number, the long way says what is wrong.
        tried = [f"    {line}" for line in (f"[{self._each('a')}] = arguments", *lines)]
        self._lines = ["try:", *tried, "except (TypeError, ValueError, RuntimeError): return False"]

    @staticmethod
    def serves(params: Sequence[Entry], arguments: Sequence[Any]) -> bool:
        pairs = zip(params, arguments, strict=True)
        return all(
            pytorch.is_tensor(given) if param["kind"] == "array" else not param["shape"] for param, given in pairs
        )

    def exactly_like(self, arguments: Sequence[Any]) -> Shortcut:
        params, subjects, items = self._made_from
        return Shortcut(params, subjects, arguments, items, is_exact=True)

    def to_values(self) -> Test:
        return self._ending([f"return [{self._each('v')}]"], {})

    def to_launch(self, plan: Plan, current_stream: Callable[[], int]) -> Test:
        """A test that goes on to do what `plan.run` would, with no list of values. It gives the result in a tuple."""
        attempt, constants = to_python(plan.attempt, "v{}".format)
        names: dict[str, Any] = {"stream": current_stream} | {
            f"c{index}": constant for index, constant in enumerate(constants)
        }
        stream, outputs = f"v{self._count + len(plan.allocators)}", []
        lines = [f"{stream} = stream()"]
        for slot, allocate in enumerate(plan.allocators, self._count):
            names[f"allocate{slot}"] = allocate
            outputs.append(f"output{slot}")
            lines.append(f"output{slot}, v{slot} = allocate{slot}({stream})")
        return self._ending([*lines, f"return {attempt} and (({', '.join(outputs) or None}),)"], names)

    def _each(self, letter: str) -> str:
        return ", ".join(f"{letter}{i}" for i in range(self._count))

    def _ending(self, lines: list[str], names: dict[str, Any]) -> Test:
        made: dict[str, Test] = {}
        exec(_compiled(*self._lines, *lines), self._known | names, made)
        return made["test"]


@functools.lru_cache(maxsize=1024)
def _compiled(*lines: str) -> CodeType:
    return compile("\n    ".join(["def test(arguments):", *lines]), "<shortcut>", "exec")
