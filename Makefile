PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FOLDERS := runtime topics broker_plugin bridge web

.PHONY: demo test lint types soak bench

demo: $(VENV)/runnable
	$(BIN)/mqttflow demo

test: $(VENV)/installed
	$(BIN)/pytest -q -n 3

soak: $(VENV)/installed
	$(BIN)/python -m tests.simulation
	$(BIN)/python -m tests.faults.kills
	$(BIN)/python -m tests.faults.fuzz
	$(BIN)/python -m tests.faults.soak

bench: $(VENV)/installed
	benchmarks/peers/setup.sh
	$(BIN)/python -m benchmarks

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy does not read setuptools' package-dir, so it gets the installed layout as a tree of links.
types: $(VENV)/installed
	tree=$$(mktemp -d) && mkdir $$tree/mqttflow && \
	ln -s $(abspath $(wildcard mqttflow/*) $(FOLDERS)) $$tree/mqttflow/ && cd $$tree && \
	$(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(CURDIR)/.mypy_cache -p mqttflow; \
	status=$$?; rm -r $$tree; exit $$status

$(VENV)/installed: EXTRAS := [dev]
$(VENV)/installed $(VENV)/runnable: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.$(EXTRAS)'
	touch $@
