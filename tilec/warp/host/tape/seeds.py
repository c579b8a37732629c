"""Tell the seeds of a backward pass from what earlier passes have left in the same gradients.

After `backward(first)`, the gradient of `first` still shows its seed, and that of an array which launches added to
holds what passed through it. `backward(second)` must propagate neither. So a pass marks the gradients of all that its
tape wrote, and the next one sets the marked ones aside. A mark lasts until something else writes there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakKeyDictionary

from tilec.diagnostics import TilecError
from tilec.warp.host.tape.regions import Backing, Region
from tilec.warp.host.tape.spans import SpanMap


class Origin(Enum):
    """What a tape did first to something that it wrote. That decides what a pass leaves in its gradient."""

    STORED = auto()  # nothing, but where the store left an element alone
    SPENT = auto()  # something only to be seen: a seed, a retained gradient, or the gradient of zeros
    GIVEN = auto()  # the gradient of values that the host gave it inside the tape
    ADDED = auto()  # that of the values which it was added to
    READ = auto()  # that of the values which were read before it was written


@dataclass(eq=False)
class Leftover:
    tape: int  # when its recording began
    dtype: str
    origin: Origin
    is_zero: bool = False
    copy: Region | None = None  # by which to notice a write through an alias


@dataclass(frozen=True)
class Output:
    """The gradient of something that a tape wrote."""

    gradient: Region
    is_final: bool  # no step reads the array
    origin: Origin
    replaced: float = math.inf  # when the host overwrote it, after the tape


MARKS: WeakKeyDictionary[Backing, SpanMap[Leftover]] = WeakKeyDictionary()  # of each gradient


def _marks(gradient: Region) -> SpanMap[Leftover]:
    """Nothing runs during a capture, so a graph keeps its own account."""
    if gradient.capture:
        marks: SpanMap[Leftover] = vars(gradient.capture).setdefault("leftovers", SpanMap())
        return marks
    gradient.backing.is_observed = True
    return MARKS.get(gradient.backing) or MARKS.setdefault(gradient.backing, SpanMap())


def mark(outputs: Iterable[Output], tape: int) -> None:
    for output in outputs:
        gradient = output.gradient
        copy = gradient.cloned() if gradient.backing.aliases and not gradient.capture else None
        _marks(gradient)[gradient.span] = Leftover(tape, gradient.dtype, output.origin, copy=copy)


def has_marks(backing: Backing, capture: object) -> bool:
    return bool(vars(capture).get("leftovers") if capture else MARKS.get(backing))


def note_write(gradient: Region, clears: bool) -> None:
    if MARKS.get(gradient.backing) or gradient.capture:
        marks = _marks(gradient)
        for span, leftover in marks.items_overlapping(gradient.span):
            if clears:
                leftover.is_zero, leftover.copy = leftover.is_zero or gradient.span.covers(span), None
            else:
                del marks[span]


def note_alias(whole: Region) -> None:
    if (marks := MARKS.get(whole.backing)) is not None and not whole.capture:
        for span, leftover in marks.items_overlapping(whole.span):
            if not leftover.is_zero and leftover.copy is None:
                leftover.copy = Region(span, leftover.dtype, whole.device, whole.backing, whole.owner).cloned()


def set_aside(outputs: list[Output], tape: int, has_seeds: bool) -> list[tuple[Region, Region]]:
    """Clear the leftovers. Those of arrays that the tape also reads are returned, to be added again afterwards.

    A pass that is given no seed, as an argument or in a gradient, uses those that the final outputs still show.
    """
    found = {output: list(_leftovers(output.gradient)) for output in outputs}
    has_run = any(leftover.tape == tape for leftovers in found.values() for _, leftover in leftovers)
    has_new_seed = has_run and not all(found.values())
    unmarked = [output.gradient for output, leftovers in found.items() if output.is_final and not leftovers]
    is_seeded = functools.cache(lambda: has_seeds or not all(gradient.is_zero() for gradient in unmarked))
    aside = []
    for output, leftovers in found.items():
        for region, leftover in leftovers:
            if leftover.is_zero or _is_handed_on(region, leftover, output, tape, has_seeds, is_seeded):
                continue
            if not output.is_final:
                aside.append((region, region.cloned()))
            elif not (has_seeds or (leftover.origin is Origin.SPENT and (has_new_seed or leftover.tape > tape))):
                continue
            region.clear()
    return aside


def _is_handed_on(
    region: Region, leftover: Leftover, output: Output, tape: int, has_seeds: bool, is_seeded: Callable[[], bool]
) -> bool:
    """Whether another tape's leftover is a seed of this one. It is if that tape went on from what this one wrote.

    One that was recorded earlier may be the last round of a training loop, or the next stretch of a simulation that
    is replayed from checkpoints. Only the second can do with no seed of its own.
    """
    origins = leftover.origin, output.origin
    if leftover.tape == tape or leftover.origin is Origin.SPENT:
        return False
    if leftover.tape > tape:
        return leftover.origin is not Origin.GIVEN and leftover.tape < output.replaced
    if leftover.origin is Origin.STORED:
        return not has_seeds
    if not is_seeded():
        return True
    if Origin.GIVEN in origins or Origin.SPENT in origins or (has_seeds and origins == (Origin.ADDED, Origin.ADDED)):
        return False
    if region.is_zero():
        return True
    raise TilecError(
        "an array that this tape updates still has the gradient that an earlier tape found, which would be a seed",
        hint="to start afresh, call zero() on the earlier tape; to carry that gradient on, pass grads={x: x.grad}",
    )


def _leftovers(gradient: Region) -> Iterator[tuple[Region, Leftover]]:
    for span, leftover in _marks(gradient).items_overlapping(gradient.span):
        region = Region(span, leftover.dtype, gradient.device, gradient.backing, gradient.owner)
        if leftover.copy is None or region.equals(leftover.copy):
            yield region, leftover
