PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test test-pretrained test-cluster lint bench gpu-check

setup: $(INSTALLED)

$(INSTALLED): setup.py pyproject.toml launch/install.sh
	PYTHON=$(PYTHON) launch/install.sh .venv --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/uvlp demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Downloads the 800 MB of weights that `base` starts from.
test-pretrained: $(INSTALLED)
	$(BIN)/pytest -m pretrained

# Needs root, and Debian's iproute2, openssh-server, pdsh and slurm-wlm.
test-cluster: $(INSTALLED)
	$(BIN)/pytest -m cluster

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# STAGES="kernels step" runs only those.
bench gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.stages $@ $(STAGES)
