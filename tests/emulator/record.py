"""Run every probe on a Hopper GPU, and write what it did to recordings.json.

    python tests/emulator/record.py [FOLDER]

With FOLDER, the file goes there instead, beside the whole results (results.npz), for finding where a digest differs.
"""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from machines import Card
from probing import PROBES

from tilec.toolchain import nvrtc

RISKY_SECONDS = 10


def run_probe(name):
    return PROBES[name].result(Card())


def run_alone(name):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(run_probe, [name]).get(RISKY_SECONDS)


def collect(results):
    def attempt(name, get):
        try:
            results[name] = get()
        except Exception as error:
            print(f"{name} was not recorded: {error!r}", flush=True)

    with ProcessPoolExecutor(6, multiprocessing.get_context("spawn")) as pool:
        futures = {name: pool.submit(run_probe, name) for name, probe in PROBES.items() if not probe.risky}
        for name, future in futures.items():
            attempt(name, future.result)
    for name in [name for name, probe in PROBES.items() if probe.risky]:
        attempt(name, lambda name=name: run_alone(name))


def save(card, results, folder):
    recording = {
        "card": card,
        "nvrtc": "{}.{}".format(*nvrtc.version()),
        "probes": {name: PROBES[name].summary(result) for name, result in results.items()},
    }
    Path(folder or Path(__file__).parent, "recordings.json").write_text(json.dumps(recording, indent=1) + "\n")
    if folder:
        arrays = {name: result for name, result in results.items() if not isinstance(result, str)}
        np.savez_compressed(Path(folder, "results.npz"), **arrays)


def main(folder=None):
    card, results = Card().gpu.name, {}
    try:
        collect(results)
    finally:
        save(card, results, folder)
    return len(results) < len(PROBES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
