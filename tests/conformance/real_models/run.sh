#!/usr/bin/env bash
# tests/conformance/real_models/run.sh [--only gpt2|resnet18|minilm] [--gpt2 FOLDER] [--resnet18 FOLDER] [--minilm FOLDER]
# Compares the gpt2 and resnet18 examples with transformers and timm, and an imported MiniLM with ONNX Runtime. $PYTHON
# (python3 by default) must have those. Weights whose folder is not given are downloaded from huggingface.co: 700 MB.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/setup.sh
source "$here/../../../examples/setup.sh"

python=${PYTHON:-python3}
if ! "$python" -c "import onnxruntime, timm, transformers"; then
  echo "Run '$python -m pip install onnxruntime timm transformers', or set PYTHON to one that has them." >&2
  exit 2
fi

install_packages "${library_packages[@]}"
folder=${FUSEGRAD_BUILD_DIR:-$root/build-benchmarks}
configure "$folder" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DFUSEGRAD_BUILD_TESTS=ON \
  -DFUSEGRAD_BUILD_EXAMPLES=ON
build "$folder" real_model_results
exec "$python" "$here/compare.py" "$folder/tests/conformance/real_models/real_model_results" "$@"
