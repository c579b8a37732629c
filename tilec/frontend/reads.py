"""All that an evaluation reads of Python, in a form that another process can check without evaluating anything.

    SCALE = 2.0                          #0.SCALE     2.0
    @wp.kernel                           #0.util      #1 an object
    def grow(x: wp.array[float]):        #1.clip      #2 the function at util.py:7, in a file with this digest
        x[0] = util.clip(x[0] * SCALE)   #2.LIMIT     10.0

An evaluation follows from the texts that it runs and the values that it reads, so if each read gives the same again,
so would the evaluation. That needs descriptions that are *complete*. A module, a plain function or an object of the
user's has none: its attributes may be read and a factory of functions called, which is logged in turn, but any other
use of it is a *lapse*, after which the log proves nothing.
"""

from __future__ import annotations

import enum
import hashlib
import inspect
import struct
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, GenericAlias, MethodType, ModuleType, UnionType
from typing import Any, TypeAlias

import numpy as np

from tilec import ir
from tilec.diagnostics import Location
from tilec.frontend.function import Function
from tilec.frontend.memo import Memo, Witness, is_ours
from tilec.frontend.scope import UNBOUND, Scope
from tilec.frontend.source import Text

# The number of a scope or an object; a name in it, or the arguments that it was called with; and what that gave.
Read: TypeAlias = tuple[int, str | tuple[Any, ...], str]
# What a dialect's own value consists of, or None if using it may depend on more than that.
PartsOf: TypeAlias = Callable[[Any], Any]

_PURE_BUILTINS = frozenset(
    "abs all any bool complex dict divmod enumerate filter float frozenset int isinstance issubclass len list map max "  # noqa: SIM905
    "min object pow print range reversed round set slice str sum tuple type zip NoneType".split()
)
_PLAIN = (type(None), bool, int, str, bytes, range, type(Ellipsis))
_IS_WRITTEN_IN_C = 1 << 8  # a flag of a class: strictly, that it is immutable
_SEQUENCES = (tuple, list, set, frozenset)


class Reads(Witness):
    """`roots` are what the evaluation is given. `start` describes them."""

    def __init__(self, memo: Memo, parts_of: PartsOf, roots: Any) -> None:
        self.log: list[Read] = []
        self._memo, self._parts_of = memo, parts_of
        self._holders: list[Any] = []  # everything with an identity that has been described
        self._numbers: dict[int, int] = {}
        self._incomplete: set[int] = set()
        self._gaps = 0  # how often a description has met something incomplete
        self._asked: set[tuple[int, str]] = set()
        self.start = self._described(roots)
        self.lapses = self._gaps

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._memo.active(self):
            yield

    def repeats(self, log: Sequence[Read]) -> bool:
        """Make the same reads, and say whether they give the same."""
        with self.watching():
            for position, (number, name, _) in enumerate(log):
                holder = self._holders[number]
                if isinstance(name, tuple):
                    self._call_again(holder, name)
                elif isinstance(holder, Scope):
                    holder.lookup(name)
                else:
                    self.attribute(holder, name)
                if self.log[position:] != [log[position]]:
                    return False
        return True

    def _call_again(self, factory: Any, given: tuple[Any, ...]) -> None:
        values = [(key, plain if number is None else self._holders[number]) for key, number, plain in given]
        args, kwargs = [value for key, value in values if not key], {key: value for key, value in values if key}
        with suppress(Exception):  # the evaluation will report it
            self.factory(factory, args, kwargs, factory(*args, **kwargs))

    # What the evaluator tells it.

    def name(self, scope: Any, name: str, value: Any) -> None:
        if id(scope) not in self._numbers:  # tilec's own functions are covered by its version
            self.lapses += not str((scope.namespace_of("__name__") or {}).get("__name__")).startswith("tilec.")
        elif (id(scope), name) not in self._asked:
            self._note(scope, name, value)

    def attribute(self, owner: Any, name: str) -> None:
        self.lapses += name.startswith("__") and name != "__name__"
        if id(owner) not in self._numbers:  # such as `Mode(1)`, whose methods may read anything
            self.lapses += isinstance(owner, enum.Enum) and name not in ("name", "value")
            return
        if (id(owner), name) in self._asked:
            return
        if id(owner) in self._incomplete or isinstance(owner, type) or not is_ours(owner):
            try:
                value = self._memo.attribute(owner, name)
            except Exception:  # the evaluator reports it, unless the dialect gives the name a meaning
                value = UNBOUND
            self._note(owner, name, value)

    def use(self, value: Any) -> None:
        self.lapses += id(value) in self._incomplete or (type(value) is FunctionType and not is_ours(value))

    def factory(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any], made: Any) -> None:
        """What it makes can be described, so calling it again is as good as reading."""
        values = [*(("", value) for value in args), *kwargs.items()]
        given = tuple((key, self._numbers.get(id(v)), None if id(v) in self._numbers else v) for key, v in values)
        is_plain = all(type(plain) in (*_PLAIN, float) for _, _, plain in given)
        if is_plain and type(callee) is FunctionType and id(callee) in self._numbers:
            self.log.append((self._numbers[id(callee)], given, self._described(made)))
            self.use(made)
        else:
            self.use(callee)

    def builtin(self, name: str) -> None:
        self.lapses += name not in _PURE_BUILTINS

    def _note(self, holder: Any, name: str, value: Any) -> None:
        self._asked.add((id(holder), name))
        self.log.append((self._numbers[id(holder)], name, self._described(value)))

    # Descriptions.

    def _described(self, value: Any) -> str:
        """Objects may hold each other in a circle, so one gap counts against all that are met with it."""
        first, gaps = len(self._holders), self._gaps
        text = self._text(value)
        if self._gaps > gaps:
            self._incomplete.update(map(id, self._holders[first:]))
        return text if len(text) < 64 else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind in _PLAIN or kind is ir.DType or value is UNBOUND:
            return hex(value) if kind is int else repr(value)
        if kind is float:
            return struct.pack("d", value).hex() + "f"
        if (number := self._numbers.get(id(value))) is not None:
            self._gaps += id(value) in self._incomplete
            return f"#{number}"
        if kind in _SEQUENCES or kind is dict:  # whether two are one object depends on more than the program
            gaps, items = self._gaps, self._items(value)
            if self._gaps == gaps:
                return items
        self._numbers[id(value)] = len(self._holders)
        self._holders.append(value)
        if kind is Scope:
            return "a scope"
        if kind in _SEQUENCES or kind is dict or (parts := self._parts(value)) is None:
            self._gaps += 1
            return "an object"
        return f"<{self._items(parts)}>"

    def _items(self, items: Any) -> str:
        parts = (part for entry in items.items() for part in entry) if isinstance(items, dict) else items
        return f"{type(items).__name__}({','.join(map(self._text, parts))})"

    def _parts(self, value: Any) -> tuple[Any, ...] | None:
        """Values that together determine this one."""
        if isinstance(value, Function):
            return _function_parts(value)
        if isinstance(value, ModuleType):
            return None
        if isinstance(value, enum.Enum):
            return type(value), value._name_, _value_of(value)
        if isinstance(value, enum.EnumType):
            return _enum_parts(value)
        if isinstance(value, staticmethod | classmethod | MethodType):
            return type(value).__name__, value.__func__, getattr(value, "__self__", None)
        if isinstance(value, GenericAlias | UnionType) or type(value).__module__ == "typing":
            return repr(typing.get_origin(value) or value), typing.get_args(value)
        if is_ours(value):
            return None if (own := self._parts_of(value)) is None else (own,)
        return _library_parts(value)


def state_of(value: Any, without: Sequence[str] = ()) -> Any:
    """For `PartsOf`: what one of tilec's functions, classes or objects consists of."""
    if isinstance(value, type | FunctionType):
        name = value.__module__, value.__qualname__, value.__name__
        if is_named(value):
            return name
        if isinstance(value, FunctionType):
            return name, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]
        return name, value.__bases__, _own_attributes(vars(value), type, ("__dict__", "__weakref__", *without))
    bases = (kind for kind in type(value).__mro__ if kind not in (object, int, float, tuple))
    if any(vars(kind).get("__slots__") or kind.__flags__ & _IS_WRITTEN_IN_C for kind in bases):
        return None  # it has state beside its attributes
    plain: tuple[Any, ...] = int, float, tuple
    builtin = next((kind(value) for kind in plain if isinstance(value, kind)), None)
    return type(value), builtin, _own_attributes(getattr(value, "__dict__", {}), type(value), without)


def is_named(value: Any) -> bool:
    """Whether it is what one of tilec's modules defines under its name."""
    module = value.__module__
    names = getattr(sys.modules.get(module), "__dict__", {}) if module.startswith("tilec.") else {}
    return names.get(value.__qualname__) is value or names.get(f"{value.__qualname__}_") is value  # as `bool_` is


def _own_attributes(attributes: Mapping[str, Any], kind: type, without: Sequence[str]) -> dict[str, Any]:
    derived = (name for name in attributes if isinstance(getattr(kind, name, None), cached_property))
    left_out = {*without, *derived}
    return {name: value for name, value in attributes.items() if name not in left_out}


def _function_parts(function: Function) -> tuple[Any, ...] | None:
    if not isinstance(function.text, Text):
        return None
    try:
        annotations = function.annotations
    except Exception:  # it is reported if the function is called
        return None
    parameters = function.signature.parameters.values()
    signature = [(p.name, int(p.kind), *[p.default] * (p.default is not inspect.Parameter.empty)) for p in parameters]
    decided = [(node.lineno, node.col_offset, value) for node, value in function.decided.items()]
    place = function.file, str(Location(function.file, 0))  # as messages have it, which depends on the working folder
    return function.text.identity, place, signature, annotations, decided, function.enclosing


def _enum_parts(kind: Any) -> tuple[Any, ...] | None:
    """Its members say all, unless it has special methods or a base of the user's. Other methods are attributes."""
    bases = [base for base in kind.__mro__[1:] if base.__module__ in ("enum", "builtins")]
    special = (getattr(value, "__func__", value) for name, value in vars(kind).items() if name[0] == name[-1] == "_")
    has_methods = any(type(method) is FunctionType and method.__module__ != "enum" for method in special)
    if has_methods or len(bases) + 1 < len(kind.__mro__):
        return None
    members = {name: _value_of(member) for name, member in kind.__members__.items()}
    return kind.__name__, [base.__name__ for base in bases], str(getattr(kind, "_boundary_", "")), members


def _value_of(member: enum.Enum) -> Any:
    return int(member) if isinstance(member, int) else member._value_


def _library_parts(value: Any) -> tuple[Any, ...] | None:
    """Those of NumPy's and Python's own values whose meaning is fixed."""
    if type(value) is np.ndarray or isinstance(value, np.generic):
        contents = hashlib.sha256(value.tobytes()).hexdigest()
        return None if value.dtype.hasobject else (type(value).__name__, value.dtype, value.shape, contents)
    if isinstance(value, np.dtype):
        return value.name, value.str, value.shape, str(value) if value.base.names else value.base.name
    if not isinstance(value, type | BuiltinFunctionType | np.ufunc):
        return None
    module, name = getattr(value, "__module__", None), value.__name__
    if isinstance(value, np.ufunc) or (isinstance(value, type) and issubclass(value, np.generic)):
        return ("numpy", name) if vars(np).get(name) is value else None
    is_pure = module == "math" or (module == "builtins" and name in _PURE_BUILTINS) or value is Any
    return (module, name) if is_pure else None
