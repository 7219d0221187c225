# make html [ONLY=text] [STRICT=1]       run the tutorials and build the site
# make test [STRICT=1]                   linters, type checker, the site, pytest (some twice, with clang)
# make test-quick                        linters, type checker, the quick tests
# make upstream [TORCH=x EXECUTORCH=y]   pytest and the site on other versions
# make notebooks [ONLY=text]             run the notebooks, each twice, and paste the first pages and the manual
# make serve | lab | bench               the site on loopback; JupyterLab; benchmarks
# make format | clean
# make template                          render cpp/template and the glue of cpp/kernels
#
# JOBS is how many tutorials run at once.
# PYTHON picks the interpreter for .venv, and TORCH_INDEX the index for PyTorch.

PYTHON ?= python3
PORT ?= 8000
VENV := .venv
BUILD := _build
PY := $(VENV)/bin/python
INSTALLED := $(VENV)/installed

# Passed through the environment, so that the shell treats their values as text.
export ONLY JOBS PYTHON TORCH_INDEX TORCH EXECUTORCH
# Container images set this. Each of hundreds of processes would then compile its imports.
unexport PYTHONDONTWRITEBYTECODE

SPHINX := $(PY) -m sphinx -c . source -W --doctree-dir
WRITE_NOTEBOOKS := $(SPHINX) _build/lab/doctrees _build/lab/html -q -D tutorial_run=0
IS_STRICT := $(if $(filter-out 0,$(STRICT)),1,0)
PYTEST := -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder \
	$(if $(filter 1,$(IS_STRICT)),--strict-requirements)
CPP_FILES := find cpp tests benchmarks source/_ext -name build -prune -o -type f \
	\( -name '*.cpp' -o -name '*.h' -o -name '*.cu' \) -exec

.PHONY: html test test-quick upstream notebooks lint format template serve lab bench clean tools
.NOTPARALLEL:

# The tests build cpp/ with warnings as errors. A strict site shares those builds.
export OPSMITH_WERROR ?= $(IS_STRICT)
test test-quick upstream: export OPSMITH_WERROR := 1

html: $(INSTALLED)
	$(SPHINX) $(BUILD)/doctrees $(BUILD)/html \
		-D tutorial_only="$$ONLY" -D tutorial_strict=$(IS_STRICT) \
		-D tutorial_jobs="$${JOBS:-0}"

# The site times some cells, so it runs alone, and first, since some tests read its pages.
# The tests with clang run beside the others, so that neither ends with an idle core.
test: lint html
	$(PY) $(PYTEST) --numprocesses 0 --clang @tests/clang/selection.txt \
		--junitxml _build/clang.xml >_build/clang.log 2>&1 & \
	$(PY) $(PYTEST) --junitxml _build/pytest.xml; tests=$$?; \
	wait $$!; clang=$$?; cat _build/clang.log; exit $$((tests | clang))

test-quick: lint
	$(PY) $(PYTEST) --ignore tests/pages -m "not slow" --quiet

# The site is built even if a test fails, so that one run shows all that a release broke.
upstream: | tools
	scripts/install-upstream _build/upstream/venv
	_build/upstream/venv/bin/python $(PYTEST) --ignore tests/pages --ignore tests/installing \
		--junitxml _build/upstream/pytest.xml; tests=$$?; \
	$(MAKE) --no-print-directory html VENV=_build/upstream/venv BUILD=_build/upstream \
		INSTALLED= && exit $$tests

lint: $(INSTALLED)
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy --num-workers 2
	$(VENV)/bin/lint-imports --no-logo
	@$(CPP_FILES) $(VENV)/bin/clang-format --dry-run --Werror {} +

format: $(INSTALLED)
	$(PY) -m ruff format
	$(PY) -m ruff check --fix
	@$(CPP_FILES) $(VENV)/bin/clang-format -i {} +

template: $(INSTALLED)
	$(PY) scripts/render_template.py

serve: html
	$(PY) -m http.server --bind 127.0.0.1 --directory _build/html $(PORT)

# A notebook that is already in notebooks/ may hold your work, so it is left alone.
lab: $(INSTALLED)
	$(WRITE_NOTEBOOKS)
	@cd source/tutorials && for notebook in */*.ipynb; do \
		mkdir -p "../../notebooks/$${notebook%/*}"; \
		[ -e "../../notebooks/$$notebook" ] || cp "$$notebook" "../../notebooks/$$notebook"; \
	done
	$(PY) -m jupyterlab notebooks

notebooks: html
	NOTEBOOKS="$$ONLY" $(PY) $(PYTEST) --dist worksteal \
		tests/pages/test_notebooks.py tests/pages/test_pasting.py

bench: $(INSTALLED)
	@for benchmark in benchmarks/bench_*.py; do $(PY) "$$benchmark" || exit; done

clean:
	rm -rf _build source/tutorials

tools:
	@scripts/check-tools "$(PY)"

$(INSTALLED): requirements.txt constraints.txt pyproject.toml | tools
	@scripts/install $(VENV)
	@touch $@
