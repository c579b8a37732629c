"""Perlin noise, in one to four dimensions.

Each point of the integer lattice draws a gradient, from a state that hashes its coordinates. The noise at `p` blends
the planes that the corners of its cell have with those gradients. The state chooses the field, and is not advanced.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from tilec.ir import constant_of
from tilec.warp.language.builtins.definitions import in_dialect
from tilec.warp.language.builtins.random import GROUP, as_type, rand_init, uniforms
from tilec.warp.language.builtins.registry import builtin
from tilec.warp.language.builtins.vectors import dot, normalize, vector
from tilec.warp.language.values.composites import Vector, vector_type
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.scalars import (
    apply,
    choose,
    describe,
    float32,
    int32,
    is_scalar,
    lifted,
    reusable,
    uint32,
)

STRIDES = (73856093, 19349663, 53471161, 10000019)  # what a step along each axis multiplies into the hash
POTENTIALS = (10019689, 13112221)  # the offsets that lead from one field of a curl to the next


def _point(given: Sequence[Any]) -> Any:
    """The one coordinate that was given, under whichever name, as a vector."""
    points = [value for value in given if value is not None]
    if len(points) == 1 and is_scalar(points[0]):
        return vector_type(1, float32)(as_type(points[0], float32))
    if len(points) != 1 or not isinstance(points[0], Vector) or not 2 <= len(points[0]) <= 4:
        raise TypeError(f"noise is sampled at a float, vec2, vec3 or vec4, not at ({', '.join(map(describe, points))})")
    return conform(points[0], vector_type(len(points[0]), float32))


def _gradient(state: Any, cell: list[Any]) -> Any:
    words = [uint32(index) * stride for index, stride in zip(cell, STRIDES, strict=False)]
    seed = uint32(functools.reduce(operator.xor, words[:-1], words[-1] + state))
    slope = vector(*(2 * u - 1 for u in uniforms(reusable(seed), len(cell))), dtype=float32)
    return normalize(slope) if len(cell) > 1 else slope


def _share(state: Any, point: Any, periods: Sequence[Any], corner: Any) -> tuple[Any, Any]:
    """What one corner of its cell adds to the noise at a point, and to the gradient of that."""
    cell, offsets, weights, rises = [], [], [], []
    for axis, x in enumerate(point.scalars()):
        is_upper, floor = reusable(apply("bitand", corner, 1 << axis) > 0), reusable(apply("floor", x))
        index, t = int32(floor) + choose(is_upper, 1, 0), reusable(x - floor)
        fade, rise = reusable(t * t * t * (t * (6 * t - 15) + 10)), 30 * t * t * (t - 1) * (t - 1)
        cell.append(index % periods[axis] if periods else index)
        offsets.append(choose(is_upper, t - 1, t))
        weights.append(reusable(choose(is_upper, fade, 1 - fade)))
        rises.append(choose(is_upper, rise, -rise))
    gradient = _gradient(state, cell)
    height, weight = dot(gradient, type(point)(offsets)), reusable(math.prod(weights[1:], start=weights[0]))
    blending = [math.prod(weights[:axis] + weights[axis + 1 :], start=rise) for axis, rise in enumerate(rises)]
    return weight * height, gradient * weight + type(point)(blending) * height


@in_dialect
def _perlin(state: Any, point: Any, periods: Sequence[Any] = ()) -> tuple[Any, Any]:
    """The noise, and its gradient."""
    value, gradient = float32(0), type(point)()
    for corner in range(2 ** len(point)):
        more, slope = _share(state, point, periods, corner)
        value, gradient = value + more, gradient + slope
    return value, gradient


@builtin(GROUP)
def noise(state: Any, x: Any = None, *, xy: Any = None, xyz: Any = None, xyzt: Any = None) -> Any:
    """Perlin noise at a float, vec2, vec3 or vec4, with one cell to a unit."""
    return _perlin(as_type(state, uint32), _point((x, xy, xyz, xyzt)))[0]


@builtin(GROUP)
def pnoise(
    state: Any, x: Any = None, px: Any = None, py: Any = None, pz: Any = None, pt: Any = None, **named: Any
) -> Any:
    """`noise` that repeats along each axis, with these whole periods."""
    point = _point((x, *(named.pop(name, None) for name in ("xy", "xyz", "xyzt"))))
    periods = [reusable(lifted(as_type(period, int32))) for period in (px, py, pz, pt) if period is not None]
    if named or len(periods) != len(point):
        raise TypeError(f"pnoise() takes a state, a point, and a period for each of its {len(point)} axes")
    if any((known := constant_of(period)) is not None and known < 1 for period in periods):
        raise ValueError("the periods of pnoise() must be positive")
    return _perlin(as_type(state, uint32), point, periods)[0]


def _curl(state: Any, point: Any) -> tuple[Any, Any]:
    """The curl of one octave, and the state for the next."""
    first = _perlin(state, point)[1]
    if len(point) == 2:
        return vector(-first[1], first[0]), state
    second = _perlin(state := rand_init(state, POTENTIALS[0]), point)[1]
    third = _perlin(state := rand_init(state, POTENTIALS[1]), point)[1]
    return vector(third[1] - second[2], first[2] - third[0], second[0] - first[1]), state


@in_dialect
def _octaves(state: Any, point: Any, octaves: Any, lacunarity: Any, gain: Any) -> Any:
    total, frequency, weight = vector(length=min(len(point), 3), dtype=float32), float32(1), float32(1)
    for _ in range(int(octaves)):
        curl, state = _curl(state, point * frequency)
        total, frequency, weight = total + curl * weight, frequency * lacunarity, weight * gain
    return total


@builtin(GROUP)
def curlnoise(
    state: Any,
    xy: Any = None,
    octaves: Any = 1,
    lacunarity: Any = 2.0,
    gain: Any = 0.5,
    *,
    xyz: Any = None,
    xyzt: Any = None,
) -> Any:
    """A field with no divergence, at a vector. Octave n has the frequency `lacunarity**n` and the weight `gain**n`."""
    if len(point := _point((xy, xyz, xyzt))) == 1:
        raise TypeError("a curl needs at least two dimensions")
    settings = as_type(octaves, uint32), as_type(lacunarity, float32), as_type(gain, float32)
    return _octaves(as_type(state, uint32), point, *settings)
