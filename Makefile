# Each target sets up .venv first, if it is missing or out of date.
PYTHON ?= python3
BIN := .venv/bin
NOTEBOOKS := $(sort $(wildcard notebooks/*.ipynb))
DETECTOR := .venv/detector
RESULTS :=
CLEAR := --ClearMetadataPreprocessor

.PHONY: study test lab results detection ablations speed docs notebooks

study: .venv/installed  ## run every notebook; the results land in runs/
	mkdir -p runs/notebooks
	for notebook in $(NOTEBOOKS); do \
	  echo $$notebook && $(BIN)/papermill --no-progress-bar $$notebook runs/$$notebook || exit 1; \
	done
	@echo "The executed notebooks are in runs/notebooks. To put transfuse and papermill on your PATH:"
	@echo "  source $(BIN)/activate"

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=notebooks $(BIN)/lint-imports --no-cache
	$(BIN)/pytest --nbval-lax --nbval-current-env tests notebooks

lab: .venv/installed  ## JupyterLab on this directory, with .venv active in its terminals
	PATH="$$(cd $(BIN) && pwd):$$PATH" JUPYTER_CONFIG_PATH="$(CURDIR)/.jupyter" $(BIN)/jupyter lab

# The targets below rewrite tracked files.

results: .venv/installed  ## per-scene scores on the public test sets; computes only what is missing
	$(BIN)/transfuse evaluate data/results/scores.csv

# Needs the network on first use. RESULTS="DIRECTORY ..." scores your own results, into runs/.
detection: .venv/installed $(DETECTOR)/installed  ## how many people DETR finds in each method's results
	PYTHONPATH=notebooks $(BIN)/python -m study.scores.detection --python $(DETECTOR)/bin/python $(RESULTS)

ablations: .venv/installed  ## hours on a CPU; resumes, and skips the variants that runs/ holds
	$(BIN)/transfuse ablate --scale cpu --tables data/results

speed: .venv/installed  ## timings; needs an idle machine
	PYTHONPATH=notebooks $(BIN)/python -m study.speed.schedule

docs: .venv/installed  ## the figures that README.md and docs/ quote
	PYTHONPATH=notebooks $(BIN)/python -m study.pages

notebooks: .venv/installed  ## the committed outputs (without widget state), and figures/
	TRANSFUSE_FIGURES=$(CURDIR)/figures $(BIN)/jupyter nbconvert --to notebook --execute --inplace \
	  --ExecutePreprocessor.record_timing=False --CoalesceStreamsPreprocessor.enabled=True \
	  $(CLEAR).enabled=True $(CLEAR).clear_cell_metadata=False \
	  $(CLEAR).preserve_nb_metadata_mask=kernelspec $(CLEAR).preserve_nb_metadata_mask=language_info \
	  $(NOTEBOOKS)

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c requirements.lock -e ".[notebooks,medical,camera,flir,test]"
	touch $@

# DETR needs torchvision, which needs another build of PyTorch than the study's.
$(DETECTOR)/installed: notebooks/study/scores/detector-requirements.txt
	$(PYTHON) -m venv $(DETECTOR)
	$(DETECTOR)/bin/python -m pip install --quiet -r $<
	touch $@
