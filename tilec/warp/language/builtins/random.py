"""Random numbers. A state is one uint32, and each draw replaces it by its PCG hash; but not on the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.warp.language.builtins.definitions import in_dialect
from tilec.warp.language.builtins.queries import lower_bound
from tilec.warp.language.builtins.registry import F, builtin, tile_builtin
from tilec.warp.language.values.composites import vector_type
from tilec.warp.language.values.conforming import conform, conforms
from tilec.warp.language.values.scalars import apply, float32, float64, int32, is_scalar, reusable, type_of, uint32
from tilec.warp.language.values.tiles import Tile, tile_shape
from tilec.warp.language.values.trace import is_tracing, settled, trace

GROUP = "Random numbers"
DRAWS: list[Callable[..., Any]] = []
vec2, vec3 = vector_type(2, float32), vector_type(3, float32)


@dataclass
class _HostState:
    """What the draws of one call on the host advance. The caller's number stays as it is."""

    word: int


def draw(function: F) -> F:
    """A builtin that advances its first argument."""
    DRAWS.append(entered := builtin(GROUP, gradient=False, typed=False)(function))
    return entered


def as_type(value: Any, scalar: Any) -> Any:
    """`conform`, on the host as well."""
    return scalar(value) if not is_tracing() and conforms(value, scalar) else conform(value, scalar)


def pcg_hash(value: Any) -> Any:
    mixed = reusable(uint32(value * 747796405 + 2891336453))
    word = reusable(uint32(((mixed >> ((mixed >> 28) + 4)) ^ mixed) * 277803737))
    return reusable(uint32((word >> 22) ^ word))


def _word(value: Any) -> Any:
    if not is_scalar(value) or not type_of(value)._parts_[0].dtype.is_integer:
        raise TypeError("a seed and its offset must be integers")
    return uint32(value)


def _next(state: Any) -> Any:
    """A state that is in memory arrives here as a load of it. Any other is a temporary, which nothing reads again."""
    if isinstance(state, _HostState):
        state.word = pcg_hash(state.word)
        return state.word
    drawn = pcg_hash(state := as_type(state, uint32))
    if isinstance(state, ir.Load):
        trace().build.store(state.source, drawn)
    return drawn


def _in_variable(state: Any) -> Any:
    """A state that several draws can follow one another from."""
    if isinstance(state, ir.Load | _HostState):
        return state
    state = as_type(state, uint32)
    return trace().build.variable("", state).load() if is_tracing() else _HostState(state)


def _uniform(state: Any) -> Any:
    return float32(_next(state) >> 8) * 2.0**-24


def uniforms(state: Any, count: int) -> list[Any]:
    state = _in_variable(state)
    return [reusable(_uniform(state)) for _ in range(count)]


def _within(word: Any, low: Any, high: Any, element: Any) -> Any:
    if low is None and high is None:
        return element(word)
    first, end = as_type(low, element), as_type(high, element)
    bounds = ir.constant_of(first), ir.constant_of(end)
    if None not in bounds and bounds[0] >= bounds[1]:
        raise ValueError(f"there is no integer to draw from [{bounds[0]}, {bounds[1]})")
    return element(apply("rem", word, uint32(end - first))) + first


@builtin(GROUP, gradient=False)
def rand_init(seed: Any, offset: Any = None) -> Any:
    """A state from a seed, and from an offset that tells one stream from another."""
    return pcg_hash(_word(seed) if offset is None else _word(seed) + pcg_hash(_word(offset)))


@draw
def randi(state: Any, low: Any = None, high: Any = None) -> Any:
    """Any int32, or one in [low, high)."""
    drawn = _within(_next(state), low, high, int32)
    return drawn if is_tracing() else int(drawn)


@draw
def randu(state: Any, low: Any = None, high: Any = None) -> Any:
    """Any uint32, or one in [low, high)."""
    return _within(_next(state), low, high, uint32)


@draw
def randf(state: Any, low: Any = None, high: Any = None) -> Any:
    """A float32 in [0, 1), or in [low, high)."""
    unit = _uniform(state)
    if low is None and high is None:
        return unit
    low, high = as_type(low, float32), as_type(high, float32)
    return reusable((high - low) * unit + low)


@draw
def randn(state: Any) -> Any:
    """A standard normal float32, from two draws."""
    state = _in_variable(state)
    radius = apply("sqrt", apply("log", _uniform(state) + 2.0**-24) * -2.0)
    return radius * apply("cos", _uniform(state) * math.tau)


def _on_circle(radius: Any, angle: Any) -> tuple[Any, Any]:
    return apply("cos", angle) * radius, apply("sin", angle) * radius


def _direction(state: Any, depth: int) -> Any:
    """A point of the unit sphere that is at most `depth` below its top."""
    polar, azimuth = reusable(apply("acos", 1 - depth * _uniform(state))), reusable(_uniform(state) * math.tau)
    return vec3(*_on_circle(reusable(apply("sin", polar)), azimuth), apply("cos", polar))


@draw
def sample_unit_sphere_surface(state: Any) -> Any:
    """A vec3 that is uniform over the unit sphere."""
    return _direction(_in_variable(state), 2)


@draw
def sample_unit_hemisphere_surface(state: Any) -> Any:
    """A vec3 that is uniform over the half of the unit sphere where z >= 0."""
    return _direction(_in_variable(state), 1)


@draw
def sample_unit_sphere(state: Any) -> Any:
    """A vec3 that is uniform inside the unit sphere."""
    return _direction(state := _in_variable(state), 2) * apply("cbrt", _uniform(state))


@draw
def sample_unit_hemisphere(state: Any) -> Any:
    """A vec3 that is uniform inside the half of the unit sphere where z >= 0."""
    return _direction(state := _in_variable(state), 1) * apply("cbrt", _uniform(state))


@draw
def sample_unit_ring(state: Any) -> Any:
    """A vec2 that is uniform over the unit circle."""
    return vec2(_on_circle(1, reusable(_uniform(state) * math.tau)))


@draw
def sample_unit_disk(state: Any) -> Any:
    """A vec2 that is uniform inside the unit circle."""
    area, turn = uniforms(state, 2)
    return vec2(_on_circle(reusable(apply("sqrt", area)), turn * math.tau))


@draw
def sample_unit_square(state: Any) -> Any:
    """A vec2 whose components are uniform in [-0.5, 0.5)."""
    return vec2([u - 0.5 for u in uniforms(state, 2)])


@draw
def sample_unit_cube(state: Any) -> Any:
    """A vec3 whose components are uniform in [-0.5, 0.5)."""
    return vec3([u - 0.5 for u in uniforms(state, 3)])


@draw
def sample_triangle(state: Any) -> Any:
    """Two barycentric coordinates of a point that is uniform in a triangle."""
    area, across = uniforms(state, 2)
    height = reusable(apply("sqrt", area))
    return vec2(1 - height, across * height)


@draw
def sample_cdf(state: Any, cdf: Any) -> Any:
    """An index, from the distribution that has these rising cumulative probabilities."""
    return lower_bound(cdf, _uniform(state))


def _log_probability(count: Any, rate: Any) -> Any:
    """Of a count above zero, by Stirling's series."""
    series = (1 / 12 - (1 / 360 - 1 / (1260 * count * count)) / (count * count)) / count
    return count * apply("log1p", (rate - count) / count) + count - rate - apply("log", math.tau * count) / 2 - series


@in_dialect
def _poisson(state: Any, lam: Any) -> Any:
    """Knuth's product of uniforms for a low rate, and otherwise Hörmann's transformed rejection, PTRS (1993)."""
    count, rate = float64(0), float64(lam)
    if rate >= 10:
        b = 0.931 + 2.53 * apply("sqrt", rate)
        a = 0.02483 * b - 0.059
        while True:
            u, v = float64(_uniform(state)) - 0.5, float64(_uniform(state))
            edge = max(0.5 - abs(u), 2.0**-25)
            count = apply("floor", (2 * a / edge + b) * u + rate + 0.43)
            if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
                break
            if count >= 0 and (edge >= 0.013 or v <= edge):
                height = apply("log", v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
                if height <= (_log_probability(count, rate) if count > 0 else -rate):
                    break
    elif rate > 0:
        product, least = _uniform(state), apply("exp", -lam)
        while product > least:
            count, product = count + 1, product * _uniform(state)
    return uint32(count)


@draw
def poisson(state: Any, lam: Any) -> Any:
    """A uint32 from the Poisson distribution whose mean is `lam`."""
    return _poisson(_in_variable(state), as_type(lam, float32))


def _random_tile(result: Tile, rng: Any, sample: Any, low: Any, high: Any) -> Tile:
    """Each thread starts a stream of its own, and draws for elements `thread`, `thread + block_dim` and so on."""
    build, threads = trace().build, trace().block_dim
    seed = settled(conform(rng, uint32))
    with trace().routine():
        state = build.variable("state", pcg_hash(seed + ir.cast(ir.THREAD, ir.u32)))
        with build.loop(result.size, "n", start=ir.THREAD, step=threads) as n:
            build.store(result.views[0][tuple(ir.unflatten(n, result.shape))], sample(state.load(), low, high))
    return result


@tile_builtin(GROUP, gradient=False)
def tile_randi(shape: Any, rng: Any, min: Any = None, max: Any = None, storage: str = "register") -> Tile:
    """A tile of random int32, within [min, max) if those are given. `rng` is not advanced."""
    return _random_tile(Tile.new(int32, tile_shape(shape), storage), rng, randi, min, max)


@tile_builtin(GROUP, gradient=False)
def tile_randf(shape: Any, rng: Any, min: Any = None, max: Any = None, storage: str = "register") -> Tile:
    """A tile of random float32 in [0, 1), or in [min, max). `rng` is not advanced."""
    return _random_tile(Tile.new(float32, tile_shape(shape), storage), rng, randf, min, max)
