"""Reading a scalar argument: a number, a vector or a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..dtypes import number_checker
from ..manifest.entries import Entry


def scalar_reader(param: Entry, subject: str) -> Callable[[Any, set[str], list[Any]], object]:
    """A function that adds a scalar's components to a call's values, and returns them if any is one of `sizes`."""
    check = number_checker(param["dtype"], subject)
    shape, symbols = tuple(param["shape"]), param["symbols"]

    def read_number(argument: Any, sizes: set[str], values: list[Any]) -> object:
        values.append(number := check(argument))
        return (number,) if symbols[0] in sizes else None

    def components(value: Any, axis: int = 0) -> list[float]:
        if axis == len(shape):
            return [check(value)]
        if not hasattr(value, "__len__") or len(value) != shape[axis]:
            raise ValueError(f"{subject} must have the shape {shape}")
        return [number for index in range(shape[axis]) for number in components(value[index], axis + 1)]

    def read_components(argument: Any, sizes: set[str], values: list[Any]) -> object:
        values += (numbers := components(argument))
        return None if sizes.isdisjoint(symbols) else tuple(numbers)

    return read_components if shape else read_number
