# The targets, the budget of shared memory and the rest are in pyproject.toml, under [tool.tilec].
PYTHON ?= python3
TILEC ?= $(PYTHON) -m tilec

.PHONY: kernels check sanitize wheel

# tilec knows what the last build read, and does nothing if none of it has changed.
kernels:
	$(TILEC) build --if-stale

# For a project that commits what it builds: is that still what the sources give?
check:
	$(TILEC) build --check

# Runs the built kernels on the CPU, looking for races and bad accesses.
sanitize: kernels
	$(TILEC) run --sanitize try_it.py

wheel: kernels
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist $(PIP_FLAGS) .
