# SPINE's full chain on a CPU. spine-cpu.post-deploy.sh adds MinkowskiEngine and needs g++.
#
# 0.15.5 reads HDF5, so it needs no ROOT, and like production's 0.5.1 it segfaults on a sparse batch.
name: spine-cpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - numpy=1.26.4
  - openblas=0.3.34
  - pytorch=2.7.1=cpu*
  - pytorch_cluster=1.6.3
  - pytorch_scatter=2.1.2
  - scipy=1.17.1
  # MinkowskiEngine's setup.py needs a setuptools that can still use Python's own distutils.
  - setuptools=79.0.1
  - wheel=0.48.0
  - pip=26.2.1
  - pip:
      - h5py==3.16.0
      - numba==0.68.1
      - numpy==1.26.4  # repeated so that pip cannot replace it
      - pandas==3.0.6
      - spine==0.15.5
      - torch-geometric==2.8.1
