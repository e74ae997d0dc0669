PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-system test-models test-py123d test-gpu lint

# make bench ARGS="path/to/logs --planner idm"
bench: .venv/core
	$(BIN)/driving bench $(ARGS)

test: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not system and not models and not py123d and not gpu" $(ARGS)

# The slow ones. Some need PostgreSQL, Chromium and docker-compose on the PATH, and skip without them.
test-system: .venv/dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m system $(ARGS)

# In an environment of its own, since open_clip brings torchvision and another build of torch: about 6 GB.
test-models: .venv/models
	.venv/vlm/bin/pytest -m models tests/semantic/test_real_models.py $(ARGS)

# In an environment of its own, since py123d brings some 180 packages: about 2 GB, without torch.
test-py123d: .venv/converted
	.venv/py123d/bin/pytest -m py123d tests/logs/test_py123d.py tests/logs/test_py123d_av2.py $(ARGS)

# Runs and times every CUDA path, and downloads nothing. It fails without a GPU.
test-gpu: .venv/dev
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU')"
	HF_HUB_OFFLINE=1 $(BIN)/pytest --capture=no --durations=0 --durations-min=0.5 $(ARGS) tests/gpu \
		tests/rasterizer/test_cuda.py::test_cuda_draws_what_the_cpu_does \
		tests/splats/test_renderer.py::test_the_back_ends_agree_or_else_gsplat_is_left_alone

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check --editable .
	touch $@

.venv/models: .venv/core
	$(PYTHON) -m venv .venv/vlm
	.venv/vlm/bin/pip install --disable-pip-version-check --editable ".[vlm,language]" pytest
	touch $@

.venv/converted: .venv/core
	$(PYTHON) -m venv .venv/py123d
	.venv/py123d/bin/pip install --disable-pip-version-check --editable ".[py123d]" pytest
	touch $@

.venv/dev: .venv/core
	$(BIN)/pip install --disable-pip-version-check --editable ".[dev]"
	touch $@
