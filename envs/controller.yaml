# A Python for the controller, where the system's is older than 3.11:
#
#   conda env create --file envs/controller.yaml && conda activate spineboard && pip install .
#
# Snakemake and the other dependencies come with that install, at the versions in pyproject.toml.
name: spineboard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip=26.2.1
