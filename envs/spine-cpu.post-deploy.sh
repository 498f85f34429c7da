#!/usr/bin/env bash
# Build MinkowskiEngine for the CPU into the active environment, made from spine-cpu.yaml.
# Snakemake runs this itself. By hand: micromamba run -p PREFIX bash spine-cpu.post-deploy.sh
set -euo pipefail

version=0.5.4
sha256=b1879c00d0b0b1d30ba622cce239886a7e3c78ee9da1064cdfe2f64c2ab15f94
python=${CONDA_PREFIX:?activate the environment of spine-cpu.yaml first}/bin/python

if ! command -v "${CXX:-g++}" >/dev/null; then
    echo "MinkowskiEngine needs a C++ compiler: install g++ or set CXX" >&2
    exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# pip runs setup.py to read the metadata, and its search for a BLAS needs Python's own distutils.
echo "MinkowskiEngine==$version --hash=sha256:$sha256" >source.txt
SETUPTOOLS_USE_DISTUTILS=stdlib "$python" -m pip download --quiet --no-deps \
    --no-binary MinkowskiEngine --no-build-isolation --requirement source.txt
tar xzf "MinkowskiEngine-$version.tar.gz"
cd "MinkowskiEngine-$version"

# Python 3.10 removed collections.Sequence.
sed -i -e 's/^from collections import Sequence$/from collections.abc import Sequence/' \
    -e 's/^from collections import Sequence, namedtuple$/from collections import namedtuple\nfrom collections.abc import Sequence/' \
    MinkowskiEngine/*.py MinkowskiEngine/utils/*.py

# A quick build: little optimisation, and one unit so that torch's headers are parsed once.
for source in src/*_cpu.cpp src/{coordinate_map_manager,quantization,direct_max_pool}.cpp; do
    echo "#include \"${source#src/}\""
done >src/unity.cpp
sed -i -e 's/CC_FLAGS += \["-O3"\]/CC_FLAGS += ["-O1", "-g0", "-w"]/' \
    -e 's/^SRC_FILES = .*/SRC_FILES = ["unity.cpp"]/' setup.py

MAX_JOBS=${MAX_JOBS:-2} LIBRARY_PATH=$CONDA_PREFIX/lib "$python" setup.py --quiet bdist_wheel \
    --cpu_only --blas=openblas --blas_include_dirs="$CONDA_PREFIX/include"
"$python" -m pip install --quiet --no-deps dist/*.whl

# From another folder, so that the installed package is imported and not the sources.
cd "$work"
"$python" -W ignore -c 'import MinkowskiEngine, spine.model.full_chain'
