"""Time contenders in turns, so that they meet the same clocks and the same temperature."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Sequence

import torch

Launch = Callable[[], object]
ROUNDS, COLD_ROUNDS = 8, 12


def race(contenders: Sequence[Sequence[Launch]], turn_ms: float) -> list[float]:
    """The median milliseconds per launch of each contender, which is given as one launch for each set of inputs.

    A turn replays a CUDA graph for about `turn_ms`. Turns go ABBA, and the first quarter of them is warm-up.
    """
    graphs = [_capture(launches) for launches in contenders]
    replays = [max(1, round(turn_ms / _elapsed(graph.replay))) for graph, _ in graphs]
    turns: list[list[float]] = [[] for _ in contenders]
    for number in range(ROUNDS):
        for index in range(len(graphs))[:: -1 if number % 2 else 1]:
            (graph, launches), count = graphs[index], replays[index]
            turns[index].append(_elapsed(graph.replay, count) / (count * launches))
    return [statistics.median(times[ROUNDS // 4 :]) for times in turns]


def race_cold(contenders: Sequence[Launch]) -> list[float]:
    """The median milliseconds of a single launch of each contender, which finds nothing in the cache."""
    flush, events = torch.empty(1 << 27, device="cuda"), []
    for launch in [*contenders] * COLD_ROUNDS:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush.sum()  # also keeps the card busy while the host launches
        start.record()
        launch()
        end.record()
        events.append((start, end))
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in events[2 * len(contenders) :]]
    return [statistics.median(times[index :: len(contenders)]) for index in range(len(contenders))]


def _capture(launches: Sequence[Launch]) -> tuple[torch.cuda.CUDAGraph, int]:
    for launch in launches:
        launch()
    count = len(launches) * max(1, min(32, round(2 / len(launches) / _elapsed(launches[0]))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for launch in itertools.islice(itertools.cycle(launches), count):
            launch()
    return graph, count


def _elapsed(work: Launch, times: int = 1) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(times):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)
