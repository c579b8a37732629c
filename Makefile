# Each target first sets up $(VENV) with $(PYTHON). With `VENV=`, nothing is installed and $(PYTHON) is used as it is,
# which suits a machine with no network.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
SAMPLES := kernels attention ranking network
CONFORMANCE ?= ../shared/conformance
WARP_SETS ?= wide
TILELANG_SETS ?= wide examples

ifeq ($(VENV),)
  RUN := $(PYTHON)
  export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
else
  RUN := $(VENV)/bin/python
  INSTALLED := $(VENV)/.installed
endif

# A built package never chooses the emulator by itself.
FIND_DEVICE := from tilec.runtime import gpu_count; print("cuda" if gpu_count() else "emulator")
ON_DEVICE := TILEC_DEVICE=$${TILEC_DEVICE:-$$($(RUN) -c '$(FIND_DEVICE)')}

.PHONY: run setup test tools lint compare fuzz differential removals limits bench conformance docs clean

run: setup
	for sample in $(SAMPLES); do $(RUN) -m tilec build samples/$$sample.py || exit; done
	$(ON_DEVICE) PYTHONPATH=build$${PYTHONPATH:+:$$PYTHONPATH} $(RUN) samples/run.py

setup: $(INSTALLED)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	touch $@

test: setup
	$(RUN) -m pytest --numprocesses auto --maxprocesses 8 $(ARGS)

# The slow tests of editors, notebooks and the prompt.
tools: setup
	$(RUN) -m pytest -m tools --numprocesses 2 tests/cli $(ARGS)

lint: setup
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(RUN) -c 'from importlinter.cli import lint_imports_command; lint_imports_command()'
	$(RUN) tests/refactor/structure.py

# The CUDA of the samples, the benchmarks and 500 random programs, against a commit's: make compare BASE=HEAD~3
BASE ?= HEAD
compare: setup
	$(RUN) tests/refactor/compare.py $(BASE) --processes $(PROCESSES) $(ARGS)

# Random programs against NumPy: make fuzz COUNT=5000 FIRST=100000 PROCESSES=8
COUNT ?= 1000
FIRST ?= 0
PROCESSES ?= 2
fuzz: FIRST = 100000
fuzz: setup
	$(RUN) tests/fuzz/fuzz.py --count $(COUNT) --first $(FIRST) --processes $(PROCESSES) $(ARGS)

# Random programs against real Warp and TileLang: make differential COUNT=2000 FIRST=0
# They are installed in an environment of their own, unless PEERS names one that has them.
OWN_PEERS := .peers
PEERS ?= $(OWN_PEERS)
AGAINST_PEERS = --peer $(PEERS)/bin/python --count $(COUNT) --first $(FIRST)
differential: setup $(if $(filter $(OWN_PEERS),$(PEERS)),$(OWN_PEERS)/.installed)
	status=0; \
	$(RUN) tests/differential/warp_values.py $(AGAINST_PEERS) || status=1; \
	$(RUN) tests/differential/tilelang_dtypes.py $(AGAINST_PEERS) || status=1; \
	exit $$status

$(OWN_PEERS)/.installed: tests/differential/peers.txt
	$(PYTHON) -m venv $(OWN_PEERS)
	$(OWN_PEERS)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

# Remove each barrier, fence and wait from the samples' code in turn, and count those that the sanitizer notices.
removals: setup
	PYTHONPATH=tests/kernels$${PYTHONPATH:+:$$PYTHONPATH} $(RUN) tests/sanitizer/removals.py $(ARGS)

# Every limit of docs/limits.md, from both sides.
limits: setup
	$(RUN) tests/limits/trials.py $(ARGS)

bench: setup
	$(RUN) benchmarks/bench.py $(ARGS)

# Warp's and TileLang's own tests. Their runners need torch and einops.
conformance: setup
	@test -d $(CONFORMANCE) || { echo "$(CONFORMANCE) is missing; set CONFORMANCE to the runners' folder" >&2; exit 2; }
	export $(ON_DEVICE); status=0; \
	$(RUN) $(CONFORMANCE)/warp_suite.py $(WARP_SETS) $(ARGS) || status=1; \
	$(RUN) $(CONFORMANCE)/tilelang_suite.py $(TILELANG_SETS) $(ARGS) || status=1; \
	exit $$status

docs: setup
	$(RUN) docs/write_compatibility.py
	$(RUN) docs/write_stubs.py
	$(RUN) benchmarks/chart.py

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
