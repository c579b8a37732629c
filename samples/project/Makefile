# The targets, the budget of shared memory and the rest are in pyproject.toml, under [tool.tilec].
PYTHON ?= python3
TILEC ?= $(PYTHON) -m tilec
KERNELS := smoothing/kernels_cuda/manifest.json

.PHONY: kernels check sanitize wheel

kernels: $(KERNELS)

# The depfile lists every file that the last build read.
$(KERNELS):
	$(TILEC) build
-include build/kernels.d

# For a project that commits what it builds: is that still what the sources give?
check:
	$(TILEC) build --check

# Runs the built kernels on the CPU, looking for races and bad accesses.
sanitize: $(KERNELS)
	$(TILEC) run --sanitize try_it.py

wheel: $(KERNELS)
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist $(PIP_FLAGS) .
