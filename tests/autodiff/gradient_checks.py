"""Write a kernel in IR, run it forward and backward, and compare with finite differences."""

import numpy as np

from tilec import ir
from tilec.autodiff import differentiate
from tilec.diagnostics import Location


class Sketch(ir.Builder):
    """A builder that also gathers a kernel's arguments. Each op's location is that of the sketch's latest `line`."""

    def __init__(self, blocks=1, threads=32):
        super().__init__(Location("kernel.py", 1))
        self.grid, self.threads, self.block = blocks, threads, ir.Var("block")
        self.params, self.arguments, self.kernels, self.workspaces = [], {}, [], []
        self.rng = np.random.default_rng(0)

    def line(self, number):
        self.location = Location("kernel.py", number)

    def array(self, name, *shape, values=None, dtype=ir.f64, output=False):
        """By default it holds values between 0.5 and 1.5, outputs too, so that a missed store shows."""
        values = self.rng.uniform(0.5, 1.5, shape) if values is None else np.asarray(values)
        buffer = ir.global_buffer(name, dtype, values.shape if output else [None] * values.ndim)
        self.params.append(ir.ArrayParam(buffer, output=output))
        if not output:
            self.arguments[name] = values.astype(dtype.numpy)
        return buffer

    def number(self, name, value):
        """An integer that is known only at run time."""
        var = ir.Var(name)
        self.params.append(ir.ScalarParam(name, (var,)))
        self.arguments[name] = value
        return var

    def tile(self, shape, dtype=ir.f64, fill=None, scope=ir.Scope.FRAGMENT):
        tile = self.alloc("tile", dtype, shape, scope).whole()
        if fill is not None:
            self.fill(tile, fill)
        return tile

    def load(self, view):
        tile = self.tile(view.shape, view.dtype)
        self.copy(view, tile)
        return tile

    def map(self, function, *views, into=None):
        into = self.tile(views[0].shape, views[0].dtype) if into is None else into
        with self.parallel(into.shape) as at:
            self.store(into[at], function(*(view[at].load() for view in views)))
        return into

    def end_kernel(self):
        body, self.blocks = self.finish(), [[]]
        name = f"step{len(self.kernels)}"
        self.kernels.append(ir.Kernel(name, (ir.const(self.grid),), (self.block,), self.threads, body, 48))
        self.block = ir.Var("block")

    def program(self):
        if self.blocks[0]:
            self.end_kernel()
        program = ir.Program("sketch", "test", tuple(self.params), tuple(self.kernels), None, tuple(self.workspaces))
        ir.verify(program)
        return program


def launcher(program):
    """A function that launches on NumPy arguments, and returns all the arrays by name as the launch left them."""
    from tilec.build.jit import JitKernel
    from tilec.runtime import Array, get_device

    kernel, device = JitKernel(program), get_device()
    outputs = [param.name for param in program.params if getattr(param, "output", False)]

    def upload(values):
        return {n: Array.from_numpy(device, v) if isinstance(v, np.ndarray) else v for n, v in values.items()}

    def download(values):
        return {name: np.array(value.numpy()) for name, value in values.items() if isinstance(value, Array)}

    def launch(arguments, gradients=None):
        arguments = upload(arguments)
        if gradients is not None:
            gradients = upload(gradients)
            kernel.backward(*arguments.values(), grads=gradients, device=device)
            return download(gradients)
        results = kernel(*arguments.values(), device=device)
        results = [results] if len(outputs) == 1 else results or []
        made = {name: (r.cpu() if hasattr(r, "cpu") else r).numpy() for name, r in zip(outputs, results, strict=True)}
        return download(arguments) | made

    return launch


def backward_of(sketch, wrt=None):
    backward = differentiate(sketch.program(), wrt)
    ir.verify(backward)
    return backward


def gradients_of(sketch, seeds, wrt=None):
    """Run forward and backward. Arrays without a seed start from a gradient of zero."""
    finals = launcher(sketch.program())(sketch.arguments)
    seeds = {name: np.array(seeds.get(name, np.zeros_like(final)), final.dtype) for name, final in finals.items()}
    after = {name: finals.get(name, value) for name, value in sketch.arguments.items()}
    floats = {name: seed for name, seed in seeds.items() if seed.dtype.kind not in "iub" and name in (wrt or seeds)}
    return launcher(backward_of(sketch, wrt))(after, floats)


def check_gradients(sketch, step=1e-6, tolerance=1e-6):
    """The loss is a random weighting of every array's final values; its slope is checked along each array."""
    rng, forward = np.random.default_rng(1), launcher(sketch.program())
    finals = forward(sketch.arguments)
    weights = {name: rng.normal(size=final.shape) for name, final in finals.items() if final.dtype == np.float64}
    gradients = gradients_of(sketch, weights)
    for name in (name for name in weights if name in sketch.arguments):
        for direction in rng.normal(size=(2, *weights[name].shape)):
            above, below = (
                forward(sketch.arguments | {name: sketch.arguments[name] + way * direction}) for way in (step, -step)
            )
            slope = sum(np.vdot(weights[other], above[other] - below[other]) for other in weights) / (2 * step)
            found, scale = np.vdot(gradients[name], direction), max(1, np.linalg.norm(gradients[name]))
            assert abs(found - slope) < tolerance * scale, f"along `{name}`: {found}, but the slope is {slope}"


def count(program, kind):
    return len(ir.find(program.kernels, kind))


def sin(x):
    return ir.call("sin", x)
