PYTHON ?= python3
BIN := .venv/bin
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
# The tests that lean on the interfaces of our dependencies.
OF_DEPENDENCIES := tests/audio tests/estimators tests/features tests/cli tests/report \
	tests/data/test_download.py

.PHONY: run test test-cpu test-cuda test-real test-newest lint constraints defaults

run: .venv/installed
	$(BIN)/python -m ascgpu.train +clusters=auto_db

test: test-cpu test-cuda

test-cpu: .venv/installed-dev
	$(BIN)/python -m pytest $(PARALLEL) -m "not real and not cuda"

# Without a GPU, on tests/cuda_stand_in.py, which needs processes of its own.
test-cuda: .venv/installed-dev
	$(BIN)/python -m pytest $(PARALLEL) -m cuda

# Whole runs on the real data sets in $ASCGPU_DATA.
test-real: .venv/installed-dev
	$(BIN)/python -m pytest $(PARALLEL) -m real

# With the newest versions that pyproject.toml admits. torch is borrowed from .venv.
test-newest: .venv/installed-dev
	$(PYTHON) -m venv --clear build/newest
	$(BIN)/python $(SITE_PACKAGES) > "$$(build/newest/bin/python $(SITE_PACKAGES))/pinned.pth"
	grep -E '^(torch|triton|nvidia|cuda)' constraints.txt > build/newest/torch.txt
	build/newest/bin/python -m pip install -q -c build/newest/torch.txt \
		--upgrade --upgrade-strategy eager -e ".[dev]"
	build/newest/bin/python -m pytest $(PARALLEL) -m "not real and not cuda" $(OF_DEPENDENCIES)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After a change to a setting or its default.
defaults: .venv/installed
	$(BIN)/python -m ascgpu.cli.jobs

# Pins the newest versions that pyproject.toml admits. Run it on the oldest Python that we support.
constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/python -m pip install -q ".[dev]"
	build/pins/bin/python -m pip list --format freeze --exclude ascgpu --exclude pip \
		| sed 's/+.*//' > build/pins/constraints.txt
	mv build/pins/constraints.txt constraints.txt
	rm -r build/pins

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
