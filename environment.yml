# From the checkout: conda env create -f environment.yml (or mamba, or micromamba).
# The dependencies are listed once, in pyproject.toml, and pinned by requirements.lock.
name: transfuse
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint requirements.lock
      - --editable .[notebooks,medical,camera,flir,test]
