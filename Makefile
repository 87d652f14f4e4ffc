PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install --quiet

.PHONY: serve test test-full check bench pins image-test clients-test bounds-test

serve: .venv/runtime  ## Pass flags as ARGS='--port 9000'.
	$(BIN)/latentia serve $(ARGS)

test: .venv/development
	$(BIN)/pytest --numprocesses 3 --dist loadscope $(ARGS)

test-full: .venv/development  ## The same tests, with 100 process kills and 100,000 requests.
	FAULT_ROUNDS=100 $(BIN)/pytest $(ARGS)

image-test:  ## Needs buildah.
	.ci/image

clients-test: .venv/runtime  ## KServe's, MLServer's, the JDK's and generated clients. Needs uv, npm and a JDK.
	.ci/clients $(ARGS)

bounds-test: .venv/runtime  ## Test the lowest allowed versions; ARGS=tests runs all tests. Needs uv.
	.ci/bounds $(ARGS)

check: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/development
	$(BIN)/python -m benchmarks $(ARGS)

pins:  ## Needs uv.
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/development: pyproject.toml client/pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[dev]' --editable client
	touch $@ .venv/runtime
