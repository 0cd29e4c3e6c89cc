# Every target sets up what it needs, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

SOURCES := pyproject.toml $(shell find core plugins -type f ! -path '*/__pycache__/*')
C_FILES := $(shell find core plugins tests -name '*.[ch]')

.PHONY: demo test test-all lint format benchmark clean

demo: $(VENV)/.hotshoe
	$(BIN)/python examples/digits/demo.py

test: $(VENV)/.hotshoe $(VENV)/.group-test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 $(ARGS)

test-all: $(VENV)/.group-neighbours
	HOTSHOE_TEST_EVERYTHING=1 $(MAKE) test

lint: $(VENV)/.hotshoe $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/.group-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

benchmark: $(VENV)/.hotshoe $(VENV)/.executorch
	$(BIN)/python benchmarks/run.py $(ARGS)

clean:
	rm -rf $(VENV)

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'pip>=25.1'
	touch $@

$(VENV)/.hotshoe: $(VENV)/.created $(SOURCES)
	@echo 'Building Hotshoe and its plugins, which takes a minute.'
	$(PIP) install '.[all]'
	touch $@

.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: $(VENV)/.created pyproject.toml
	$(PIP) install --group $*
	touch $@

# executorch declares a later torch than it needs, and OpenVINO's telemetry would phone home.
$(VENV)/.executorch: $(VENV)/.group-benchmarks
	$(PIP) install --no-deps executorch==1.6.0 torchao==0.18.0
	$(PIP) uninstall --yes openvino-telemetry
	touch $@
