"""Remove each barrier, fence and wait from the samples' compiled code in turn, and see whether the sanitizer notices.

Those inside `runtime_headers/tile` count once for each kernel that uses them: a label on each survives only there.
The sizes make every pipeline reuse its stages, and a persistent block take a second tile.

These go unreported, because nothing goes wrong without them:

    a proxy fence, in fallback variants       every barrier there has one, but these publish nothing to wgmma
    the warp's barrier before a release       only wgmma read the stage, and the wait for it covers the warp
    the wait and barrier before a subtile     attention's epilogue fills each once; both are caught in the GEMMs
    ping-pong's waits                         they are only for speed
    the barrier before attention's store      in the fallback, it matters only if the output overlaps an input
    the barrier before linear_relu's result   on sm_80, the last stage read lies elsewhere in the memory that it takes
"""

import argparse
import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from running import run, sample

import tilec.emulator
from tilec.build.jit import JitKernel
from tilec.toolchain import host
from tilec.toolchain.paths import HEADERS

SYNCHRONISING = re.compile(
    r"((tc::)?hw::(sync_block|sync_cluster|sync_named|sync_warp|\w*fence\w*|\w+_wait)"
    r"|tc::ping_pong_wait|tc::finish_subtiles)(<[^>]*>)?\(.*?\)(?=;)"
)
KERNEL = "the .cu"
ARCHS, VARIANTS = ("sm_90a", "sm_80"), ("specialised", "fallback")
HALF, SINGLE = np.float16, np.float32

# For each kernel: its file, the shapes and types of its arguments, and Warp's `dim`.
SAMPLES = {
    "gemm": ("kernels", [((128, 320), HALF), ((320, 1024), HALF), ((128, 1024), HALF)], None),
    "linear_relu": ("kernels", [((130, 512), HALF), ((384, 512), HALF), ((384,), SINGLE)], None),
    "add": ("kernels", [((3000,), SINGLE)] * 3, None),
    "warp_gemm": ("kernels", [((384, 320), HALF), ((320, 768), HALF), ((384, 768), HALF)], (3, 3)),
    "softmax": ("kernels", [((2, 4096), SINGLE)] * 2, (2,)),
    "causal_attention": ("attention", [((1, heads, 300, 128), HALF) for heads in (4, 2, 2, 4)], None),
}


class Site(NamedTuple):
    file: str
    start: int
    end: int
    line: int
    call: str

    def __str__(self):
        return f"{self.call} at line {self.line} of {self.file}"


def _only_built_variants():
    return mock.patch.object(JitKernel, "most_derived", 0)


class Subject(NamedTuple):
    kernel: str
    arch: str
    variant: str

    def launch(self, edit):
        """Run in both orders of threads, after `edit(file, text)`. Returns the first finding, if there is one."""
        file, arguments, dim = SAMPLES[self.kernel]
        rng, offset = np.random.default_rng(0), int(self.variant == "fallback")
        arrays = [rng.normal(size=np.prod(shape) + 1).astype(dtype) for shape, dtype in arguments]
        views = [a[offset:][: np.prod(shape)].reshape(shape) for a, (shape, _) in zip(arrays, arguments, strict=True)]
        for order in ("forward", "reverse"):
            settings = {"TILEC_DEVICE": "emulator", "TILEC_SANITIZE": "1", "TILEC_THREAD_ORDER": order}
            with mock.patch.dict(os.environ, settings, TILEC_ARCH=self.arch), _edited(edit), _only_built_variants():
                try:
                    run(getattr(sample(file), self.kernel), *views, dim=dim)
                except tilec.emulator.KernelFault as fault:
                    return fault.findings[0][0].text
        return None

    def sites(self):
        sites, libraries, compile_library = [], [], host.compile_library

        def label(file, text):
            def labelled(found):
                sites.append(Site(file, *found.span(), text.count("\n", 0, found.start()) + 1, found[0]))
                return f'({{ __asm__ volatile("" :: "r"("<{sites[-1]}>")); {found[0]}; }})'

            return SYNCHRONISING.sub(labelled, text)

        def compile_and_keep(*arguments, **options):
            libraries.append(compile_library(*arguments, **options))
            return libraries[-1]

        with mock.patch.object(host, "compile_library", compile_and_keep):
            if finding := self.launch(label):
                raise AssertionError(f"{self} is not clean as it stands: {finding}")
        return [site for site in dict.fromkeys(sites) if f"<{site}>".encode() in libraries[-1]]

    def without(self, site):
        def remove(file, text):
            return f"{text[: site.start]}(void)0{text[site.end :]}" if file == site.file else text

        return self.launch(remove)


@contextlib.contextmanager
def _edited(edit):
    load = tilec.emulator.load
    with tempfile.TemporaryDirectory() as folder:
        for header in shutil.copytree(HEADERS / "tile", Path(folder, "tile")).iterdir():
            header.write_text(edit(f"tile/{header.name}", header.read_text()))

        def load_edited(source, symbol, arch, include, sources):
            return load(edit(KERNEL, source), symbol, arch, include=Path(folder), sources=sources)

        with mock.patch.object(tilec.emulator, "load", load_edited):
            yield


def removals(subject):
    """Each site, with the finding that its removal gives, or None."""
    return [(site, subject.without(site)) for site in subject.sites()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(SAMPLES)}; by default all")
    kernels = parser.parse_args().kernels or list(SAMPLES)
    if unknown := set(kernels) - set(SAMPLES):
        parser.error(f"there is no sample named {min(unknown)}")
    counts = Counter()
    for subject in (Subject(kernel, arch, variant) for kernel in kernels for arch in ARCHS for variant in VARIANTS):
        for site, finding in removals(subject):
            counts.update(tried=1, caught=bool(finding))
            print(f"{' '.join(subject)}: {site}: {finding or 'MISSED'}", flush=True)
    print(f"{counts['tried']} tried, {counts['caught']} caught")


if __name__ == "__main__":
    sys.exit(main())
