PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo install test lint tables bench

demo: $(READY)
	$(BIN)/ctxexp

install: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATASETS, FEATURES and SEEDS are lists with commas; ARGS are more overrides, such as a launcher.
tables: $(READY)
	$(BIN)/python scripts/make_tables.py --datasets '$(DATASETS)' --features '$(FEATURES)' --seeds '$(SEEDS)' $(ARGS)

# Needs UDLF_BIN, READY_FEATURES and CTXEXP_DATA: see docs/performance.md.
bench: $(READY)
	@test -d '$(READY_FEATURES)' -a -d '$(CTXEXP_DATA)' || { echo 'set READY_FEATURES and CTXEXP_DATA; see docs/performance.md'; exit 1; }
	$(BIN)/python scripts/bench_methods.py '$(READY_FEATURES)'
	$(BIN)/python scripts/bench_stages.py '$(READY_FEATURES)' '$(CTXEXP_DATA)'
	$(BIN)/python scripts/bench_processes.py '$(READY_FEATURES)' '$(CTXEXP_DATA)'
	$(BIN)/python scripts/bench_scale.py
