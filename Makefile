PYTHON ?= python3
BIN := .venv/bin

# For the benchmarks. DATA is a folder or tar file with train/<class>/ and test/<class>/, and COLLECTIONS is
# a folder with several of those. benchmarks/segment.py says what MASKS holds, and count.py OBJECTS.
COLLECTIONS ?= $(wildcard $(or $(DIRECTCOPY_TEST_DATA),../shared/data)/collections)
MASKS ?= $(wildcard $(or $(DIRECTCOPY_TEST_DATA),../shared/data)/masks)
DATA ?= $(wildcard $(or $(DIRECTCOPY_TEST_DATA),../shared/data)/cifar10-jpeg.tar.xz)
# bench-gpu installs nothing, so that it needs no network.
INSTALLED_PYTHON := PYTHONPATH="$(CURDIR)/src:$$PYTHONPATH" $(or $(wildcard $(BIN)/python),$(PYTHON))

.PHONY: demo docs test lint pytest test-gpu bench bench-adapt bench-masks bench-objects bench-train bench-gpu

demo: .venv/.installed
	$(BIN)/python examples/images_to_classes.py $(if $(IMAGES),"$(IMAGES)")

docs: .venv/.installed
	$(BIN)/python docs/write_reference.py

# The type checker uses one core for a minute, so the tests run beside it.
test: .venv/.installed-dev node_modules/.package-lock.json
	$(MAKE) --jobs 2 lint pytest

lint: .venv/.installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	node_modules/.bin/eslint src/directcopy/page/static
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests also wait for browsers and processes, so it takes three workers to fill two cores. Where Python may
# write no bytecode, each of those processes would compile the source anew.
pytest: .venv/.installed-dev
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

test-gpu: .venv/.installed-dev
	$(BIN)/pytest -m gpu

bench: bench-adapt bench-masks bench-objects bench-train

bench-adapt: export DIRECTCOPY_CACHE = benchmarks/out/cache
bench-adapt: .venv/.installed-bench
	$(BIN)/python benchmarks/adapt.py "$(or $(COLLECTIONS),$(error Name the images: make bench COLLECTIONS=folder))" $(filter --resume,$(FLAGS))
	$(BIN)/python benchmarks/answers.py "$(COLLECTIONS)"
	$(BIN)/python benchmarks/classifier.py "$(COLLECTIONS)"
	$(BIN)/python benchmarks/intervals.py "$(COLLECTIONS)"
	$(BIN)/python benchmarks/saved.py "$(COLLECTIONS)"
	$(BIN)/python benchmarks/tags.py "$(COLLECTIONS)"

bench-masks: .venv/.installed-bench
	$(BIN)/python benchmarks/segment.py "$(or $(MASKS),$(error Name the images: make bench MASKS=folder))"

bench-objects: .venv/.installed-bench
	$(BIN)/python benchmarks/count.py "$(or $(OBJECTS),$(error Name the images: make bench OBJECTS=folder))"

bench-train: .venv/.installed-bench
	$(BIN)/python benchmarks/race.py "$(or $(DATA),$(error Name the images: make bench DATA=cifar10))" $(FLAGS)

bench-gpu:
	$(INSTALLED_PYTHON) benchmarks/gpu.py $(if $(DATA),"$(DATA)") $(if $(STAGE),--stage $(STAGE)) $(if $(RESULTS),--results "$(RESULTS)") $(FLAGS)

node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/.installed

.venv/.installed-bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[bench]"
	touch $@ .venv/.installed
