PYTHON ?= python3
BIN := .venv/bin
# A test's oracle. It asks for torchvision without using it, and a torchvision that does not match torch's build breaks
# transformers. What it does use is in the dev extra.
ORACLE := laplace-torch curvlinops-for-pytorch backpack-for-pytorch
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

.PHONY: demo mutants reference lint test test-quick test-slow test-all
demo: .venv/installed
	$(BIN)/stillroom distill examples/support_messages.csv --config examples/support.toml --out runs/demo
	$(BIN)/stillroom predict runs/demo examples/new_messages.csv --out runs/demo/predictions.csv
	@$(BIN)/python examples/show.py runs/demo/predictions.csv

# It lists the changes to trust/ that no test noticed. docs/architecture.md says which of them may be left.
mutants: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/mutmut run
	$(BIN)/mutmut results

reference: .venv/installed
	$(BIN)/python tests/cli/test_reference.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The static checks use one core, so they run beside the tests.
test: .venv/installed
	$(MAKE) --jobs 2 lint test-quick

test-quick: .venv/installed
	$(PYTEST) -m "not slow"

test-slow: .venv/installed
	$(PYTEST) -m slow

test-all: lint
	$(PYTEST)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps $(ORACLE)
	touch $@
