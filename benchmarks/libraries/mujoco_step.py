"""MuJoCo Warp's own humanoid, unchanged: is its step right, how fast is it, and how long does it take to start?

    pip install --no-deps mujoco-warp==4.2.0 mujoco-core==4.2.0 absl-py etils importlib_resources zipp
    python benchmarks/libraries/mujoco_step.py                      # on a GPU: 4,096 worlds in a graph
    python benchmarks/libraries/mujoco_step.py --peer PYTHON        # on the CPU: first steps, beside Warp itself

The humanoid starts in a squat with its feet on the floor, and its motors push. All must follow MuJoCo's C engine.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CHECKED_STEPS = 10
TOLERANCES = {"qpos": 1e-4, "qvel": 1e-2}  # float32 against float64, through an iterative solver


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


class Humanoids:
    def __init__(self, worlds):
        import mujoco
        import mujoco_warp

        self.engine, self.library = mujoco, mujoco_warp
        path = Path(mujoco_warp.__file__).parent / "test_data/humanoid/humanoid.xml"
        self.model = mujoco.MjModel.from_xml_path(str(path))
        self.data = mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.key("squat").id)
        self.data.ctrl[:] = np.linspace(-0.2, 0.2, self.model.nu)
        self.m = mujoco_warp.put_model(self.model)
        self.m.opt.warn_overflow = 0  # its kernels would print, once for each world
        self.d = mujoco_warp.put_data(self.model, self.data, nworld=worlds, nconmax=64, njmax=64)

    def step(self):
        self.library.step(self.m, self.d)

    def follow(self):
        """Step the C engine too, and return how far the worst world is from it."""
        self.engine.mj_step(self.model, self.data)
        errors = {name: np.abs(getattr(self.d, name).numpy() - getattr(self.data, name)).max() for name in TOLERANCES}
        if not all(errors[name] < most for name, most in TOLERANCES.items()):
            sys.exit(f"at {self.data.time:.3f} s it differs from the C engine by {errors}")
        return errors


def in_a_graph(worlds, steps):
    import warp as wp

    humanoids, start = Humanoids(worlds), time.perf_counter()
    if hasattr(wp, "precompile"):
        wp.precompile(Humanoids(worlds).step)
    with wp.ScopedCapture() as capture:
        humanoids.step()
    print(f"{wp.get_device().name}: compiled and captured in {time.perf_counter() - start:.1f} s", flush=True)
    for _ in range(CHECKED_STEPS):
        wp.capture_launch(capture.graph)
        errors = humanoids.follow()
    shown = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    print(f"after {CHECKED_STEPS} steps, with {humanoids.data.ncon} contacts, it is within {shown}", flush=True)
    start = time.perf_counter()
    for _ in range(steps):
        wp.capture_launch(capture.graph)
    wp.synchronize()
    seconds = time.perf_counter() - start
    flags = humanoids.library.OverflowType
    if (humanoids.d.overflow.numpy() & ~int(flags.ITERATIONS | flags.LS_ITERATIONS)).any():
        sys.exit("some world has run out of room for its contacts, or diverged")
    humanoids.engine.mj_step(humanoids.model, humanoids.data, steps)
    drift = np.abs(humanoids.d.qpos.numpy() - humanoids.data.qpos).max()
    print(f"after {steps:,} more, with {humanoids.data.ncon} contacts, it is within qpos {drift:.1e}")
    print(f"{worlds:,} worlds: {1e3 * seconds / steps:.3f} ms a step, {worlds * steps / seconds:,.0f} steps a second")


def first_step(is_real):
    import warp as wp

    wp.set_device("cpu")
    humanoids, clock = Humanoids(2), [0, cpu_seconds()]
    if not is_real:
        from tilec.emulator import native

        native.runtime()
    clock.append(cpu_seconds())
    humanoids.step()
    clock.append(cpu_seconds())
    humanoids.follow()
    print(json.dumps(np.diff(clock).tolist()))


def starts(peer):
    """Each is a new process. The first has empty caches, so tilec also builds its emulator, as it does once in all."""
    print("CPU seconds    import and set-up      emulator    first step")
    for name, command in (("tilec", [sys.executable]), ("Warp", [peer])):
        with tempfile.TemporaryDirectory() as folder:
            caches = os.environ | dict.fromkeys(("TILEC_CACHE_DIR", "WARP_CACHE_PATH"), folder)
            for state in ("cold", "warm"):
                arguments = [*command, __file__, "--first-step", *["--real"] * (name == "Warp")]
                output = subprocess.run(arguments, env=caches, stdout=subprocess.PIPE, text=True, check=True).stdout
                before, emulator, step = json.loads(output.splitlines()[-1])
                print(f"{f'{name}, {state}':14} {before:17.1f} {emulator:13.1f} {step:13.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=1000, help="that are timed")
    parser.add_argument("--peer", metavar="PYTHON", type=os.path.abspath, help="a Python that has the real Warp")
    parser.add_argument("--real", action="store_true", help="use this Python's real Warp")
    parser.add_argument("--first-step", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.setdefault("MUJOCO_GL", "disable")
    if options.peer:
        return starts(options.peer)
    if not options.real:
        import tilec

        tilec.compat.install()
    return first_step(options.real) if options.first_step else in_a_graph(options.worlds, options.steps)


if __name__ == "__main__":
    main()
