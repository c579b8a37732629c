"""Run a random program on either implementation. As a script, in the peers' environment, record Warp's answers.

Warp also runs each program on inputs that are nudged by a few roundings. How far that moves a result says how far
another right implementation may be from it, and shows the points where a comparison or a `floor` could go either way.
"""

import hashlib
import importlib.util
import inspect
import sys
import tempfile
from pathlib import Path

import numpy as np
import warp_listed
from warp_programs import EPSILONS, random_program

NUDGED_RUNS, NUDGE = 12, 4  # the latter in roundings
SIGNED_RANGES = {"int32": (0, 1000), "int64": (-1000, 1000)}  # these must not overflow, and int32 makes indices


def program_of(seed):
    return warp_listed.listed_program(seed) if seed in warp_listed.SEEDS else random_program(seed)


def answer_path(folder, program):
    """Answers are kept under all that decides them."""
    text = repr(
        [program, NUDGED_RUNS, NUDGE, SIGNED_RANGES, *map(inspect.getsource, (random_values, random_data, run))]
    )
    return Path(folder, f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.npz")


def load_kernel(program, module, folder):
    path = Path(folder, f"program_{program.seed}.py")
    path.write_text(program.source(module))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded.kernel


def random_values(kind, shape, rng):
    shape += kind.shape
    if kind.dtype in EPSILONS:
        return rng.uniform(-1.5, 1.5, shape)
    if kind.dtype == "bool":
        return rng.integers(0, 2, shape)
    limits = np.iinfo(kind.dtype)
    low, high = SIGNED_RANGES.get(kind.dtype, (limits.min, limits.max))
    return rng.integers(low, high, shape, kind.dtype, endpoint=True)


def random_data(program, nudge=0):
    """The arguments, and the gradients to start from at the outputs, by name."""
    rng, noise = np.random.default_rng(program.seed), np.random.default_rng(nudge)
    data, seeds = {}, {}
    for name, (kind, shape, is_output) in program.parameters.items():
        values, is_float = random_values(kind, shape, rng), kind.dtype in EPSILONS
        if is_float and nudge:
            values = values * (1 + NUDGE * program.epsilon * noise.uniform(-1, 1, np.shape(values)))
        data[name] = np.asarray(values).astype(kind.dtype)
        if is_output and is_float and program.has_gradients:
            seeds[name] = random_values(kind, shape, rng).astype(kind.dtype)
    return data, seeds


def run(wp, kernel, program, data, seeds):
    """The outputs, and with seeds the gradients of the inputs, by name."""
    arguments = {}
    for name, (kind, shape, _) in program.parameters.items():
        dtype, has_gradient = getattr(wp, str(kind).removeprefix("wp.")), bool(seeds) and kind.dtype in EPSILONS
        if shape:
            arguments[name] = wp.array(data[name], dtype=dtype, requires_grad=has_gradient)
        else:
            arguments[name] = dtype(*data[name].ravel().tolist())
    launch = wp.launch_tiled if program.is_tiled else wp.launch
    with wp.Tape() as tape:
        launch(kernel, dim=list(program.dim), inputs=list(arguments.values()), block_dim=program.block_dim)
    results = {name: arguments[name].numpy().copy() for name, each in program.parameters.items() if each.is_output}
    if seeds:
        tape.backward(grads={arguments[name]: wp.array(seeds[name], dtype=arguments[name].dtype) for name in seeds})
        inputs = [name for name, each in program.parameters.items() if each.shape and not each.is_output]
        results |= {f"{name}.grad": arguments[name].grad.numpy() for name in inputs if arguments[name].requires_grad}
    return results


def record(folder, seeds):
    import warp as wp

    with tempfile.TemporaryDirectory() as scratch:
        wp.config.log_level, wp.config.kernel_cache_dir = wp.LOG_ERROR, scratch
        wp.config.optimization_level = 0
        wp.set_device("cpu")
        for program in map(program_of, seeds):
            path = answer_path(folder, program)
            try:
                kernel = load_kernel(program, "warp", scratch)
                runs = [run(wp, kernel, program, *random_data(program, nudge)) for nudge in range(1 + NUDGED_RUNS)]
                answer = {name: np.stack([results[name] for results in runs]) for name in runs[0]}
            except Exception as error:
                answer = {"refusal": str(error)}
            np.savez(path.with_suffix(".partial.npz"), **answer)
            path.with_suffix(".partial.npz").replace(path)


if __name__ == "__main__":
    record(sys.argv[1], map(int, sys.argv[2:]))
