"""A tape in Graphviz's language: a box for each launch, with arrows from the arrays it reads to those it writes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from tilec.warp.host.strided import Strided
from tilec.warp.host.tape.launch_steps import LaunchStep
from tilec.warp.host.tape.steps import Step

Scope = tuple[int, str | None, Any]  # how many launches precede its beginning or its end; for an end it has no name


def as_dot(steps: Sequence[Step], scopes: Sequence[Scope], labels: Mapping[Any, str], merges: bool) -> str:
    """With `merges`, a launch that is repeated on the same arrays is drawn once."""
    numbers: dict[Strided, int] = {}
    boxes, arrows, done = list[str](), list[str](), 0
    for position, name, _ in [*scopes, (len(steps), "", None)]:
        for _, alike in itertools.groupby(
            steps[done:position], lambda step: (_name(step), step.arrays) if merges else step
        ):
            (step, *repeats), box = alike, f"launch{len(boxes)}"
            title = _name(step) + f", repeated {len(repeats) + 1}x" * bool(repeats)
            boxes.append(f"{box} [shape=box, label={_quoted(title)}]")
            for value in dict.fromkeys(step.arrays):
                node = f"array{numbers.setdefault(value, len(numbers))}"
                arrows.append(f"{box} -> {node}" if value in step.written else f"{node} -> {box}")
        done = position
        if name != "":
            boxes.append("}" if name is None else f"subgraph cluster{len(boxes)} {{ label={_quoted(name)}")
    boxes += "}" * sum(-1 if name is None else 1 for _, name, _ in scopes)
    arrays = [
        f"array{n} [label={_quoted(labels.get(value, f'{value.type} {value.shape}'))}]" for value, n in numbers.items()
    ]
    return "\n".join(["digraph tape {", *arrays, *boxes, *arrows, "}\n"])


def _name(step: Step) -> str:
    return step.kernel.key if isinstance(step, LaunchStep) else type(step).__name__


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
