"""Random numbers. A state is one uint32, and each draw replaces it by its PCG hash."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.warp.language.builtins.registry import builtin, tile_builtin
from tilec.warp.language.values.composites import Composite, vector_type
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.places import scalars_of
from tilec.warp.language.values.scalars import float32, int32, is_scalar, lifted, uint32
from tilec.warp.language.values.tiles import Tile, tile_shape
from tilec.warp.language.values.trace import settled, trace

GROUP = "Random numbers"


def pcg_hash(value: ir.Expr) -> ir.Expr:
    mixed = settled(value * 747796405 + 2891336453)
    word = settled(((mixed >> ((mixed >> 28) + 4)) ^ mixed) * 277803737)
    return settled((word >> 22) ^ word)


def _word(value: Any) -> ir.Expr:
    if not is_scalar(value) or not ir.as_expr(lifted(value)).dtype.is_integer:
        raise TypeError("a seed and its offset must be integers")
    return ir.cast(lifted(value), ir.u32)


def _draw(state: Any) -> ir.Expr:
    """A state that is in memory arrives here as a load of it. Any other is a temporary, which nothing reads again."""
    state = conform(state, uint32)
    drawn = pcg_hash(state)
    if isinstance(state, ir.Load):
        trace().build.store(state.source, drawn)
    return drawn


def _within(word: ir.Expr, low: Any, high: Any, element: Any) -> ir.Expr:
    if low is None and high is None:
        return ir.cast(word, element._dtype_)
    (first,), (end,) = scalars_of(low, element), scalars_of(high, element)
    if isinstance(first, ir.Const) and isinstance(end, ir.Const) and first.value >= end.value:
        raise ValueError(f"there is no integer to draw from [{first.value}, {end.value})")
    return ir.cast(ir.call("rem", word, ir.cast(end - first, ir.u32)), element._dtype_) + first


@builtin(GROUP, gradient=False)
def rand_init(seed: Any, offset: Any = None) -> ir.Expr:
    """A state from a seed, and from an offset that tells one stream from another."""
    return pcg_hash(_word(seed) if offset is None else _word(seed) + pcg_hash(_word(offset)))


@builtin(GROUP, gradient=False)
def randi(state: Any, low: Any = None, high: Any = None) -> ir.Expr:
    """Any int32, or one in [low, high). Advances `state`."""
    return _within(_draw(state), low, high, int32)


@builtin(GROUP, gradient=False)
def randu(state: Any, low: Any = None, high: Any = None) -> ir.Expr:
    """Any uint32, or one in [low, high). Advances `state`."""
    return _within(_draw(state), low, high, uint32)


@builtin(GROUP, gradient=False)
def randf(state: Any, low: Any = None, high: Any = None) -> ir.Expr:
    """A float32 in [0, 1), or in [low, high). Advances `state`."""
    unit = ir.cast(_draw(state) >> 8, ir.f32) * 2.0**-24
    if low is None and high is None:
        return unit
    low, high = conform(low, float32), conform(high, float32)
    return settled((high - low) * unit + low)


@builtin(GROUP, gradient=False)
def randn(state: Any) -> ir.Expr:
    """A standard normal float32. Advances `state` twice."""
    state = _in_variable(state)
    radius = ir.call("sqrt", ir.call("log", randf(state) + 2.0**-24) * -2.0)
    return radius * ir.call("cos", randf(state) * math.tau)


@builtin(GROUP, gradient=False)
def sample_unit_sphere_surface(state: Any) -> Composite:
    """A vec3 that is uniform over the unit sphere. Advances `state` twice."""
    state = _in_variable(state)
    polar, azimuth = settled(ir.call("acos", 1 - 2 * randf(state))), settled(randf(state) * math.tau)
    radius = settled(ir.call("sin", polar))
    direction = (ir.call("cos", azimuth) * radius, ir.call("sin", azimuth) * radius, ir.call("cos", polar))
    return vector_type(3, float32)(*direction)


def _in_variable(state: Any) -> ir.Expr:
    """A state that several draws can follow one another from."""
    return state if isinstance(state, ir.Load) else trace().build.variable("", conform(state, uint32)).load()


DRAWS = (randi, randu, randf, randn, sample_unit_sphere_surface)


def _random_tile(result: Tile, rng: Any, draw: Any, low: Any, high: Any) -> Tile:
    """Each thread starts a stream of its own, and draws for elements `thread`, `thread + block_dim` and so on."""
    build, threads = trace().build, trace().block_dim
    seed = settled(conform(rng, uint32))
    with trace().routine():
        state = build.variable("state", pcg_hash(seed + ir.cast(ir.THREAD, ir.u32)))
        with build.loop(result.size, "n", start=ir.THREAD, step=threads) as n:
            build.store(result.views[0][tuple(ir.unflatten(n, result.shape))], draw(state.load(), low, high))
    return result


@tile_builtin(GROUP, gradient=False)
def tile_randi(shape: Any, rng: Any, min: Any = None, max: Any = None, storage: str = "register") -> Tile:
    """A tile of random int32, within [min, max) if those are given. `rng` is not advanced."""
    return _random_tile(Tile.new(int32, tile_shape(shape), storage), rng, randi, min, max)


@tile_builtin(GROUP, gradient=False)
def tile_randf(shape: Any, rng: Any, min: Any = None, max: Any = None, storage: str = "register") -> Tile:
    """A tile of random float32 in [0, 1), or in [min, max). `rng` is not advanced."""
    return _random_tile(Tile.new(float32, tile_shape(shape), storage), rng, randf, min, max)
