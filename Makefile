PYTHON ?= python3
BIN := .venv/bin

# llama.cpp is built from source, and habitd has no use for its vision models.
export CMAKE_ARGS += -DLLAVA_BUILD=OFF

.PHONY: demo test lint install lock

demo: install
	$(BIN)/habitd demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint requirements.lock --editable '.[dev]'
	touch $@

# Pins what .venv holds. torch's build tag and CUDA libraries depend on the machine, so they stay out.
lock:
	{ echo '# The tested versions, as constraints for pip. `make lock` writes this file.'; \
	  $(BIN)/pip list --format=freeze --exclude-editable --exclude pip \
	  | sed -E -e 's/\+.*//' -e '/^(nvidia|cuda|triton)/d'; } > requirements.lock
