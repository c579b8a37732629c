"""Check that no folder is crowded, and that no files import each other in a circle, for typing either."""

import collections
import graphlib
import sys
from pathlib import Path

import grimp

MOST_FILES = 20
ROOTS = ("tilec", "runtime_headers", "templates", "tests", "benchmarks", "samples")
SOURCES = ("*.py", "*.cuh", "*.h", "*.cpp", "*.cu", "*.j2")


def crowded_folders():
    paths = (path for root in ROOTS for pattern in SOURCES for path in Path(root).rglob(pattern))
    own = (path for path in paths if not any(part.endswith("_1") for part in path.parts))  # not a release's package
    for folder, count in collections.Counter(path.parent for path in own).items():
        if count > MOST_FILES:
            yield f"{folder} has {count} source files, and the limit is {MOST_FILES}"


def import_circles():
    graph = grimp.build_graph("tilec", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
    while True:
        try:
            return graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            imports[circle[0]].remove(circle[1])
            yield f"these import each other in a circle: {' -> '.join(circle)}"


if __name__ == "__main__":
    sys.exit("\n".join([*crowded_folders(), *import_circles()]) or 0)
