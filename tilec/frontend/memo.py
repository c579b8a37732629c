"""Let every evaluation of one kernel see the same Python, however that changes between them.

A kernel reaches outside itself by a name, by an attribute of what it found there, or by calling a plain function. The
first answer to each is kept, and given again in place of any later one.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_ACTIVE: ContextVar[Memo | None] = ContextVar("memo", default=None)
_SCALARS = (int, float, complex, str, bytes, type(None), np.generic)


class Witness:
    """Is told of all that an evaluation takes from Python. This one takes no notice; see `reads.py`."""

    lapses = 0  # how often the evaluation has done what it can't vouch for

    def name(self, scope: Any, name: str, value: Any) -> None:
        """A scope outside the kernel has been asked for a name."""

    def attribute(self, owner: Any, name: str) -> None: ...

    def use(self, value: Any) -> None:
        """A name's or an attribute's value is wanted for more than its own attributes."""

    def factory(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any], made: Any) -> None:
        """A call has made a function."""

    def builtin(self, name: str) -> None:
        """One of Python's own is used."""


class Memo:
    """`copy_constant` copies a mutable constant of the dialect's own, and gives None for anything else."""

    def __init__(self, copy_constant: Callable[[Any], Any]) -> None:
        self._copy_constant, self.witness = copy_constant, Witness()
        self._answers: dict[Hashable, Any] = {}
        self._outside: dict[int, Any] = {}  # the objects that answers hold, which also keeps their ids in use
        self._successor: Memo | None = None

    @staticmethod
    def current() -> Memo | None:
        return _ACTIVE.get()

    @staticmethod
    def lapse() -> None:
        """Python runs that the evaluator does not see."""
        if memo := _ACTIVE.get():
            memo.witness.lapses += 1

    @contextmanager
    def active(self, witness: Witness | None = None) -> Iterator[None]:
        """An evaluation that fails leaves nothing behind, so that its cause can be put right."""
        token, earlier = _ACTIVE.set(self), dict(self._answers)
        outer, self.witness = self.witness, witness or Witness()
        try:
            yield
        except BaseException:
            self._answers = earlier
            raise
        finally:
            self.witness = outer
            _ACTIVE.reset(token)

    def without(self, is_stale: Callable[[Any], bool]) -> Memo:
        """This one, unless it has given a stale object. Then all who shared it go on to share an empty one."""
        if self._successor:
            return self._successor.without(is_stale)
        if any(map(is_stale, self._outside.values())):
            self._successor = Memo(self._copy_constant)
        return self._successor or self

    def entry(self, owner: Any, name: str, value: Any) -> Any:
        """What a namespace or an object first gave for a name."""
        if (key := (id(owner), name)) not in self._answers:
            self._outside[id(owner)], self._answers[key] = owner, self._copy(value)
        return self._answers[key]

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        return self.entry(owner, name, value) if self.is_python(owner) else value

    def is_python(self, value: Any) -> bool:
        """Whether it is an object from outside the kernel, and none of the dialect's."""
        return id(value) in self._outside and not is_ours(value)

    def result(
        self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any], value: Any, counts: Counter[Hashable]
    ) -> Any:
        """`counts` has this evaluation's calls, as a function may give something new at each."""
        is_outside = any(id(part) in self._outside for part in (callee, *args))
        if not is_outside or is_ours(callee) or not self._is_constant(value):
            return value
        call = id(callee), self._key(args), self._key(sorted(kwargs.items()))
        counts[call] += 1
        return self._copy(self._answers.setdefault((call, counts[call]), self._copy(value)))

    def _key(self, value: Any) -> Hashable:
        if id(value) in self._outside:
            return id(value)
        return tuple(map(self._key, value)) if isinstance(value, tuple | list) else repr(value)

    def _is_constant(self, value: Any) -> bool:
        """Whether it means the same in another evaluation, as a tile or an iterator does not."""
        if isinstance(value, tuple | list | dict):
            return all(map(self._is_constant, value.values() if isinstance(value, dict) else value))
        if isinstance(value, (*_SCALARS, np.ndarray, type, FunctionType)) or self._copy_constant(value) is not None:
            return True
        return not (is_ours(value) or isinstance(value, Iterator))

    def _copy(self, value: Any) -> Any:
        if isinstance(value, _SCALARS):
            return value
        if type(value) in (tuple, list, set):
            return type(value)(map(self._copy, value))
        if type(value) is dict:
            return {key: self._copy(item) for key, item in value.items()}
        if isinstance(value, np.ndarray | MutableSequence | MutableMapping):
            value = copy.copy(value)
        elif getattr(type(value), "is_cuda", None) and not value.is_cuda:  # a torch tensor
            value = value.clone()
        elif (constant := self._copy_constant(value)) is not None:
            return constant
        self._outside[id(value)] = value
        return value


def is_ours(value: Any) -> bool:
    """Whether it is one of tilec's modules, functions, types or values."""
    if isinstance(value, ModuleType):
        return value.__name__.startswith("tilec.")
    kinds = value.__mro__ if isinstance(value, type) else (value, *type(value).__mro__)
    for kind in kinds:  # noqa: SIM110 (it is asked at every call and attribute)
        if str(getattr(kind, "__module__", "")).startswith("tilec."):
            return True
    return False
