PYTHON ?= python3
BIN := .venv/bin

.PHONY: chat ui test test-slow lint lowest studio bench

chat: .venv/chat
	@$(BIN)/chatkeep chat $(ARGS)

ui: .venv/chat
	@$(BIN)/chatkeep ui $(ARGS)

test: .venv/dev
	$(BIN)/pytest -m "not slow and not real_model" -n 2 --dist worksteal

# llama.cpp runs many times slower when it has to share a core.
test-slow: .venv/dev
	$(BIN)/pytest -m "slow and not real_model" -n 2 --dist worksteal
	$(BIN)/pytest -m real_model

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lowest: .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest --resolution lowest-direct \
		--only-binary :all: --no-binary chatkeep --editable ".[postgres]"
	.venv/lowest/bin/python -m tests.smoke

studio: .venv/dev
	@$(BIN)/chatkeep studio $(ARGS)

bench: .venv/bench
	$(BIN)/python -m benchmarks.$(or $(NAME),peers) $(ARGS)

# Dependency groups need pip 25.1.
.venv/ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@

.venv/chat: pyproject.toml | .venv/ready
	$(BIN)/python -m pip install --quiet --editable ".[local,ui]"
	@touch $@

.venv/dev: pyproject.toml | .venv/ready
	$(BIN)/python -m pip install --quiet --editable ".[local,postgres,studio,ui]" --group dev
	@touch $@ .venv/chat

.venv/bench: .venv/dev
	$(BIN)/python -m pip install --quiet --group bench
	@touch $@
