# Everything that these targets install or build stays inside the checkout.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
export CNNC_CACHE ?= $(CURDIR)/.cache
export YOWASP_CACHE_DIR ?= $(CNNC_CACHE)/yowasp

.PHONY: demo test test-bitstream test-corpus test-install fuzz lint bench need-corpus

demo: $(READY)
	$(BIN)/cnnc pedestrian -o build/demo
	$(BIN)/cnnc sim build/demo --source examples/street.mp4 --frames 8
	$(BIN)/cnnc run build/demo --source examples/street.mp4 --device sim --video build/demo.mp4

test: $(READY)
	$(BIN)/pytest -n 2

test-bitstream: $(READY)
	$(BIN)/pytest -m bitstream

test-corpus: need-corpus $(READY)
	CNNC_CORPUS="$(CORPUS)" $(BIN)/pytest -m corpus

test-install: $(READY)
	$(BIN)/pytest -m install

# Thousands of new random cases in place of a few fixed ones, and faults put into the RTL.
fuzz: $(READY)
	$(BIN)/pytest -n 2 --hypothesis-profile long -m "hypothesis or fuzz"

# mypy cannot follow the folders' mapping to packages, so it checks an installed copy.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed build/lib
	$(BIN)/pip install --quiet --no-deps --target build/typed .
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p cnnc

bench: need-corpus $(READY)
	$(BIN)/python bench/run.py "$(CORPUS)" $(PARTS)

need-corpus:
	@test -d "$(CORPUS)/models" || { echo "pass CORPUS=FOLDER; see docs/performance.md"; exit 2; }

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
