PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --constraint constraints.txt --python $(BIN)/python --editable
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes, each of which would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs bench pins

demo: $(VENV)/.installed
	@$(BIN)/vlm-rescore demo

test: $(VENV)/.installed-test
	$(PYTEST) -n 2 -m 'not slow'

# Three processes on two cores, because tests of servers mostly wait.
test-all: $(VENV)/.installed-test
	$(PYTEST) -n 3

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src scripts/build_reference.py
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed-test
	$(BIN)/python scripts/build_reference.py
	$(BIN)/python tests/manual.py

bench: $(VENV)/.installed-test
	$(BIN)/python -m perf $(ONLY)

pins: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra test --extra lint --extra captions --quiet --upgrade \
		--universal --python-version 3.11 --no-annotate --custom-compile-command 'make pins' --output-file constraints.txt

# uv, because pip takes minutes to resolve the test dependencies.
$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) '.[$*]'
	@touch $@
