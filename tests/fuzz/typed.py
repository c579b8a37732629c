"""The values of one thread: numbers that have a type, and the vectors, matrices, structs and arrays made of them.

Integers wrap. Floats are whole numbers, as in `cells.py`, and their imaginary part is a derivative.
"""

import functools
import operator

import numpy as np
from cells import LARGEST, LARGEST_WIDE, Undefined

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")


def limits(dtype):
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


class Scalar:
    """A type, and the cast to it. `kind` is the class of its values, which holds a dialect's rules."""

    def __init__(self, name, kind):
        self.name, self.kind, self.is_float = name, kind, name in FLOATS
        self.bits = 8 * np.dtype(name).itemsize
        self.low = -LARGEST.get(name, LARGEST_WIDE) if self.is_float else limits(name)[0]
        self.scalars = [self]

    def __call__(self, value=0):
        value = getattr(value, "value", value)
        if not self.is_float:
            return self.kind((int(value.real) - self.low) % (1 << self.bits) + self.low, self)
        if abs(value.real) > -self.low:
            raise Undefined(f"a value that is too large for {self.name}")
        return self.kind(value, self)

    def build(self, values):
        """A value, from an iterator of what each of its `scalars` holds."""
        return self(next(values))

    def columns(self, array):
        """For each of its `scalars`, that part of every element of a NumPy array."""
        return [array]


def _operator(function, reflected=False):
    def method(self, other):
        if isinstance(other, Composite):
            return NotImplemented
        pair = self.value, getattr(other, "value", other)
        return self.result_type(other, function)(function(*(pair[::-1] if reflected else pair)))

    return method


def _operators(function):
    return _operator(function), _operator(function, reflected=True)


def _comparison(function):
    return lambda self, other: function(self.value.real, getattr(other, "value", other).real)


def _toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


class Number:
    __slots__ = ("type", "value")

    def __init__(self, value, type):
        self.value, self.type = value, type

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lshift__, __rshift__, __floordiv__ = map(_operator, (operator.lshift, operator.rshift, operator.floordiv))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__, __hash__ = _comparison(operator.eq), _comparison(operator.ne), None

    def __neg__(self):
        return self.type(-self.value)

    def __abs__(self):
        return -self if self < 0 else self

    def __invert__(self):
        return self.type(~self.value)

    def __bool__(self):
        return self.value.real != 0

    def __index__(self):
        return self.value

    def copy(self):
        return self

    def numbers(self):
        return [self]


class WarpNumber(Number):
    """Nothing converts but a literal. `/` and `%` are those of C."""

    __truediv__, __mod__ = _operator(_toward_zero), _operator(lambda a, b: a - _toward_zero(a, b) * b)

    def result_type(self, other, function):
        if getattr(other, "type", self.type) is not self.type:
            raise TypeError(f"{self.type.name} meets {other.type.name}")
        return self.type


class TileLangNumber(Number):
    """The wider type wins. A Python int is an int32, except that a shift or a mask by one keeps the other's type."""

    __mod__ = _operator(operator.mod)
    KEEP_THE_TYPE = (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift)

    def result_type(self, other, function):
        if isinstance(other, Number):
            return max(self.type, other.type, key=lambda type: (type.is_float, type.bits, type.low == 0))
        is_kept = self.type.is_float or self.type.bits >= 32 or function in self.KEEP_THE_TYPE
        return self.type if is_kept else scalar("int32", TileLangNumber)


scalar = functools.cache(Scalar)


class CompositeType:
    """That of a vector or a matrix. It is made from nothing, from one value for all entries, or from each in turn."""

    def __init__(self, shape, scalar):
        self.shape, self.scalar, self.scalars = shape, scalar, [scalar] * int(np.prod(shape))

    def __call__(self, *values):
        return self.build(iter(values if len(values) > 1 else (values or (0,)) * len(self.scalars)))

    def build(self, values):
        entries = np.fromiter((scalar.build(values) for scalar in self.scalars), object)
        return Composite(entries.reshape(self.shape))

    def columns(self, array):
        return [array[(..., *index)] for index in np.ndindex(self.shape)]


def composite(entries):
    return Composite(entries) if isinstance(entries, np.ndarray) else entries


def plain_index(index):
    return tuple(map(int, index)) if isinstance(index, tuple) else (int(index),)


class Composite:
    def __init__(self, entries):
        vars(self)["entries"] = entries  # a NumPy array of numbers

    def map(self, function, *others):
        return Composite(np.frompyfunc(function, 1 + len(others), 1)(*(item.entries for item in (self, *others))))

    def __getitem__(self, index):
        return composite(self.entries[plain_index(index)])

    def __setitem__(self, index, value):
        self.entries[plain_index(index)] = getattr(value, "entries", value)

    def __getattr__(self, name):
        if name not in tuple("xyzw"):
            raise AttributeError(name)
        return self["xyzw".index(name)]

    def __setattr__(self, name, value):
        self["xyzw".index(name)] = value

    def __add__(self, other):
        return self.map(operator.add, other)

    def __sub__(self, other):
        return self.map(operator.sub, other)

    def __neg__(self):
        return self.map(operator.neg)

    def __mul__(self, other):
        return self @ other if isinstance(other, Composite) else self.map(lambda entry: entry * other)

    __rmul__ = __mul__

    def __matmul__(self, other):
        return composite(self.entries @ other.entries)

    def copy(self):
        return Composite(self.entries.copy())

    def numbers(self):
        return list(self.entries.flat)


class StructType:
    def __init__(self, definition):
        self.fields = definition.__annotations__
        self.scalars = [scalar for field in self.fields.values() for scalar in field.scalars]

    def __call__(self):
        return self.build(iter([0] * len(self.scalars)))

    def build(self, values):
        return Struct({name: field.build(values) for name, field in self.fields.items()})

    def columns(self, array):
        return [column for name, field in self.fields.items() for column in field.columns(array[name])]


class Struct:
    def __init__(self, fields):
        vars(self).update(fields)

    def copy(self):
        return Struct({name: value.copy() for name, value in vars(self).items()})

    def numbers(self):
        return [number for value in vars(self).values() for number in value.numbers()]


class Memory:
    """An array or a tile. Outside a `guarded` one, a read gives zero and a write is dropped."""

    scalars = ()  # as the type of a struct's field

    def __init__(self, type, elements, guarded=False):
        self.type, self.elements, self.guarded = type, elements, guarded

    def build(self, values):
        return self

    def copy(self):
        return self

    def __bool__(self):
        return bool(self.elements)

    def __getitem__(self, index):
        entries = index if isinstance(index, tuple) else (index,)
        if any(isinstance(entry, slice) for entry in entries):
            keys = np.array([*self.elements, ()], object)[:-1].reshape(np.add(max(self.elements), 1))
            return Slice(self, keys[tuple(entry if isinstance(entry, slice) else int(entry) for entry in entries)])
        if (index := plain_index(index)) in self.elements:
            return self.elements[index]
        if not self.guarded:
            raise Undefined("an element that is unwritten, or out of range")
        return self.type()

    def __setitem__(self, index, value):
        if (index := plain_index(index)) in self.elements or not self.guarded:
            self.elements[index] = self.type(value) if isinstance(self.type, Scalar) else value


class Slice:
    """Some elements of an array, in a row."""

    def __init__(self, memory, keys):
        self.memory, self.keys = memory, keys

    def copy(self):
        return self

    def __getitem__(self, index):
        return Slice(self.memory, self.keys[index]) if isinstance(index, slice) else self.memory[self.keys[int(index)]]

    def __setitem__(self, index, value):
        self.memory[self.keys[int(index)]] = value


class LocalMemory(Memory):
    def copy(self):
        return LocalMemory(self.type, dict(self.elements))
