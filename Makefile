PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint environment

demo: environment
	$(BIN)/yolo-edge demo

test: environment
	$(BIN)/pytest -n 2 --dist loadfile

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

environment: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --editable '.[train]' --group dev
	touch $@
