"""SGD and Adam, with PyTorch's formulas. Steps are counted on the device, so a graph may replay one."""

# Its kernels are in the dialect, whose types are not all Python's.
# mypy: disable-error-code="no-untyped-def, untyped-decorator, call-arg, operator"

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tilec.warp as wp
from tilec.warp.language.values.composites import shaped_type, vector_type
from tilec.warp.libraries import absent_module
from tilec.warp.types import type_is_float, type_scalar_type, type_size
from tilec.warp.utils.operands import on_threads, scalars

linear = absent_module("optim.linear", "write the iteration with wp.utils.array_inner and wp.capture_while")


class _Optimiser:
    _moments: tuple[str, ...]  # the names of its lists that have an array for each parameter
    _update: Callable[..., None]  # of a parameter, its gradient, its moments and the count of steps

    def set_params(self, params: Sequence[wp.array] | None) -> None:
        """Optimise these arrays. One that is like its predecessor in the list keeps that one's moments."""
        self.params = params
        for name in self._moments:
            old = dict(enumerate(getattr(self, name, ())))
            setattr(self, name, [_moment_for(param, old.get(index)) for index, param in enumerate(params or ())])
        counts, t = getattr(self, "_counts", {}), self.t
        devices = dict.fromkeys(param.device for param in params or ())
        self._counts = {device: counts.get(device) or wp.full(1, t, int, device) for device in devices}

    @property
    def t(self) -> int:
        """The number of steps so far."""
        return next((int(count.numpy()[0]) for count in getattr(self, "_counts", {}).values()), 0)

    @t.setter
    def t(self, steps: int) -> None:
        for count in self._counts.values():
            count.fill_(steps)

    def reset_internal_state(self) -> None:
        self.t = 0
        for moment in (moment for name in self._moments for moment in getattr(self, name)):
            moment.zero_()

    def step(self, grad: Sequence[wp.array]) -> None:
        """Move each parameter by its gradient."""
        if self.params is None or len(grad) != len(self.params):
            raise ValueError(f"there are {len(grad)} gradients for {len(self.params or ())} parameters")
        for param, gradient in zip(self.params, grad, strict=True):
            if not isinstance(gradient, wp.array) or (gradient.dtype, gradient.size) != (param.dtype, param.size):
                raise ValueError(f"the gradient of {param!r} cannot be {gradient!r}")
        for count in self._counts.values():
            on_threads(advance, 1, count)
        for index, (param, gradient) in enumerate(zip(self.params, grad, strict=True)):
            dense = param.contiguous()
            arrays = [_flat(each) for each in (dense, gradient, *(getattr(self, m)[index] for m in self._moments))]
            self._update(*arrays, self._counts[param.device])
            if dense is not param:
                param.assign(dense)


def _flat(whole: wp.array) -> wp.array:
    if whole.ndim == 1 and type_is_float(whole.dtype):
        return whole
    return scalars(whole.contiguous(), (whole.size * type_size(whole.dtype),))


def _moment_for(param: wp.array, old: wp.array | None) -> wp.array:
    """16-bit floats get moments of float32, in which the step is worked out too."""
    if not type_is_float(scalar := type_scalar_type(param.dtype)):
        raise TypeError(f"an array of {param.dtype.__name__} cannot be optimised")
    dtype = param.dtype if scalar._layout_.itemsize > 2 else shaped_type(param.dtype._layout_.shape, wp.float32._dtype_)
    if old is not None and (old.shape, old.dtype, old.device) == (param.shape, dtype, param.device):
        return old
    return wp.zeros(param.shape, dtype, param.device)


@wp.kernel(enable_backward=False)
def advance(count: wp.array[int]):
    count[0] = count[0] + 1


@wp.kernel(enable_backward=False)
def sgd_step(x: wp.array[Any], g: wp.array[Any], b: wp.array[Any], t: wp.array[int], rates: Any, nesterov: bool):
    i, (lr, momentum, kept, weight_decay) = wp.tid(), rates
    slope = b.dtype(g[i])
    if weight_decay != 0:
        slope += weight_decay * b.dtype(x[i])
    if momentum != 0:
        velocity = wp.where(t[0] == 1, slope, momentum * b[i] + kept * slope)
        b[i] = velocity
        slope = wp.where(nesterov, slope + momentum * velocity, velocity)
    x[i] = x.dtype(b.dtype(x[i]) - lr * slope)


class SGD(_Optimiser):
    _moments = ("b",)

    def __init__(
        self,
        params: Sequence[wp.array] | None = None,
        lr: float = 0.001,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        self.lr, self.momentum, self.dampening = lr, momentum, dampening
        self.weight_decay, self.nesterov = weight_decay, nesterov
        self.set_params(params)

    def _update(self, x: wp.array, g: wp.array, b: wp.array, t: wp.array) -> None:
        rates = vector_type(4, b.dtype)(self.lr, self.momentum, 1 - self.dampening, self.weight_decay)
        on_threads(sgd_step, x.size, x, g, b, t, rates, bool(self.nesterov))


@wp.func
def weight_so_far(rate: Any, steps: int):
    """1 - (1 - rate) ** steps, by squaring, with no subtraction of nearly equal numbers."""
    total = type(rate)(0)
    while steps > 0:
        if steps % 2 == 1:
            total += rate - rate * total
        rate *= 2 - rate
        steps //= 2
    return total


@wp.kernel(enable_backward=False)
def adam_step(x: wp.array[Any], g: wp.array[Any], m: wp.array[Any], v: wp.array[Any], t: wp.array[int], rates: Any):
    i, (lr, rate1, rate2, eps) = wp.tid(), rates
    slope = m.dtype(g[i])
    mean, square = m[i] + rate1 * (slope - m[i]), v[i] + rate2 * (slope * slope - v[i])
    m[i], v[i] = mean, square
    change = mean / weight_so_far(rate1, t[0]) / (wp.sqrt(square / weight_so_far(rate2, t[0])) + eps)
    x[i] = x.dtype(m.dtype(x[i]) - lr * change)


class Adam(_Optimiser):
    _moments = ("m", "v")

    def __init__(
        self,
        params: Sequence[wp.array] | None = None,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.lr, (self.beta1, self.beta2), self.eps = lr, betas, eps
        self.set_params(params)

    def _update(self, x: wp.array, g: wp.array, m: wp.array, v: wp.array, t: wp.array) -> None:
        rates = vector_type(4, m.dtype)(self.lr, 1 - self.beta1, 1 - self.beta2, self.eps)
        on_threads(adam_step, x.size, x, g, m, v, t, rates)
