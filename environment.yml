# conda env create -f environment.yml && conda activate hcore-init
name: hcore-init
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - make
  - pip
  - pip:
      - --editable .[dev]  # pyproject.toml lists the Python packages
