#!/usr/bin/env bash
# tests/conformance/onnx/run.sh nodes|models|speed [ARGUMENT...]
#   nodes   runs all of the standard's node cases on the device, and not just a share of them.
#   models  compares exported models with PyTorch: see compare.py --help.
#   speed   times imported models: see speed.py --help.
# The last two need some packages in $PYTHON (python3 by default).
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/setup.sh
source "$here/../../../examples/setup.sh"

python=${PYTHON:-python3}
if [[ ! ${1:-} =~ ^(nodes|models|speed)$ ]]; then
  echo "The first argument is nodes, models or speed." >&2
  exit 2
elif [[ $1 != nodes ]] && ! "$python" -c "import onnxruntime, onnxscript, torchvision, transformers"; then
  echo "Run '$python -m pip install onnxruntime onnxscript torchvision transformers', or set PYTHON to one that has them." >&2
  exit 2
fi

install_packages "${library_packages[@]}" libonnx-testdata
folder=${FUSEGRAD_BUILD_DIR:-$root/build-benchmarks}
configure "$folder" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DFUSEGRAD_BUILD_TESTS=ON \
  -DFUSEGRAD_BUILD_EXAMPLES=ON
case $1 in
  nodes)
    build "$folder" onnx_test
    FUSEGRAD_ONNX_STRIDE=1 exec "$folder/tests/onnx_test" --test-case="every node case*" "${@:2}"
    ;;
  models)
    build "$folder" onnx_results
    exec "$python" "$here/compare.py" "$folder/tests/conformance/onnx/onnx_results" "${@:2}"
    ;;
  speed)
    build "$folder" onnx_speed
    exec "$python" "$here/speed.py" "$folder/tests/conformance/onnx/onnx_speed" "$folder/onnx-models" "${@:2}"
    ;;
esac
