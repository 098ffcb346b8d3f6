PYTHON ?= python3
BIN := .venv/bin

# llama.cpp is built from source. habitd loads neither its vision models nor its `common` library.
export CMAKE_ARGS += -DLLAVA_BUILD=OFF "-DCMAKE_PROJECT_INCLUDE=$(CURDIR)/.ci/llama.cmake"

.PHONY: demo test lint install lock peers

demo: .venv/runtime
	$(BIN)/habitd demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# habitd alone, without its extras or the developers' tools.
.venv/runtime: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint requirements.lock --editable .
	touch $@

.venv/installed: .venv/runtime
	$(BIN)/pip install --constraint requirements.lock --editable '.[dev]'
	$(BIN)/pip install --constraint requirements.lock --no-deps bfcl-eval
	touch $@

# What the benchmarks compare with. The libraries get an environment that borrows this torch.
peers: install .peers/llama
	$(BIN)/python -m venv .peers/python
	realpath .venv/lib/*/site-packages > $$(echo .peers/python/lib/*/site-packages)/habitd.pth
	.peers/python/bin/pip install --constraint requirements.lock \
	  scikit-learn==1.9.1 sentence-transformers==6.3.0 setfit==1.2.0 trl==1.20.0

# llama-server, which the tests of a remote policy use too.
.peers/llama:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'llama.cpp=*=cpu*'

# Home Assistant, for bench/home.py and its optional test. It needs a newer Python than habitd does.
.peers/home-assistant:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge python=3.14 pip
	$@/bin/pip install homeassistant==2026.11.0 openai==3.26.0 gazetteer-matcher==1.1.0 \
	  hassil==3.12.1 home-assistant-intents==2026.10.27 paho-mqtt==2.1.0 aiohasupervisor==0.8.1 \
	  ollama==0.6.2 || { rm -rf $@; exit 1; }

# Pins what .venv holds. torch's build tag and CUDA libraries depend on the machine, so they stay out.
lock:
	{ echo '# The tested versions, as constraints for pip. `make lock` writes this file.'; \
	  $(BIN)/pip list --format=freeze --exclude-editable --exclude pip \
	  | sed -E -e 's/\+.*//' -e '/^(nvidia|cuda|triton)/d'; } > requirements.lock
