PYTHON ?= python3
BIN := .venv/bin

# Two workers use both cores already, so threads within them would only wait for each other.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
WORKERS ?= 2
# Tests start many Pythons, and each would compile the package again if none may keep the bytecode.
export PYTHONDONTWRITEBYTECODE :=
PYTEST := pytest -q -n $(WORKERS) --dist worksteal

.PHONY: demo docs test test-slow lint test-versions test-oldest test-newest always

demo: .venv/installed
	$(BIN)/thinwood demo

test: lint
	$(ONE_THREAD) $(BIN)/$(PYTEST) -m "not slow"

test-slow: .venv/installed
	$(ONE_THREAD) $(BIN)/$(PYTEST) -m slow

# Any warning fails it, and so does a link to a page or a heading that is not there.
docs: .venv/installed
	rm -rf site docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir site/.doctrees docs site
	rm -r site/.doctrees

test-versions: test-oldest test-newest

test-oldest: .venv-oldest/installed
	$(ONE_THREAD) .venv-oldest/bin/$(PYTEST) $(TESTS)

test-newest: .venv-newest/installed
	$(ONE_THREAD) .venv-newest/bin/$(PYTEST) $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# Each lower bound becomes an exact pin, so one that cannot be installed fails here. A resolver
# asked for the lowest versions would quietly take a later one.
.venv-oldest/installed: .venv-oldest/interpreter tests/floors.py
	.venv-oldest/bin/python tests/floors.py > .venv-oldest/floors.txt
	.venv-oldest/bin/python -m pip install --quiet --requirement .venv-oldest/floors.txt --editable ".[dev]"
	touch $@

# Upgraded on every run, because what is newest changes while pyproject.toml does not.
.venv-newest/installed: .venv-newest/interpreter always
	.venv-newest/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[dev]"
	touch $@

# An environment starts afresh when another Python is found or the requirements may have changed.
.venv-oldest/interpreter: NAMED = $(OLDEST_PYTHON)
.venv-newest/interpreter: NAMED = $(NEWEST_PYTHON)
.venv-oldest/interpreter .venv-newest/interpreter: .venv-%/interpreter: pyproject.toml always
	@python=$$($(PYTHON) tests/pythons.py $* "$(NAMED)") && "$$python" --version && \
	if [ pyproject.toml -nt $@ ] || [ "$$python" != "$$(cat $@ 2>/dev/null)" ]; then \
		"$$python" -m venv --clear $(@D) && echo "$$python" > $@; \
	fi
