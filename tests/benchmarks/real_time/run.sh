#!/usr/bin/env bash
# ONNX_RUNTIME=PREFIX tests/benchmarks/real_time/run.sh [COMPILER_FLAG...]
# Times three models as C++ headers, by hand with Eigen, and in ONNX Runtime. Then it weighs a program with one of them,
# and runs that for aarch64. PREFIX has ONNX Runtime's headers and library, and $PYTHON needs the package onnx.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/setup.sh
source "$here/../../../examples/setup.sh"

onnx_runtime=$(realpath "${ONNX_RUNTIME:?set it to the folder that has the include and lib of ONNX Runtime}")
flags=("$@")
((${#flags[@]} > 0)) || flags=(-O3 -march=native)

install_packages "${library_packages[@]}" libeigen3-dev g++-aarch64-linux-gnu qemu-user
folder=${FUSEGRAD_BUILD_DIR:-$root/build-benchmarks}
configure "$folder" -DFUSEGRAD_BUILD_TESTS=ON
build "$folder" lstm_stub
build "$folder" controller_stub

cd "$folder/tests/benchmarks/real_time"
common=(-std=c++20 -DNDEBUG -Ilstm -Icontroller)
headers=$(dirname "$(find "$onnx_runtime/include" -name onnxruntime_cxx_api.h)")
"${CXX:-g++}" "${common[@]}" "${flags[@]}" -isystem /usr/include/eigen3 -isystem "$headers" "$here/latency.cpp" \
  -L"$onnx_runtime/lib" -Wl,-rpath,"$onnx_runtime/lib" -lonnxruntime -o latency
./latency weights
"${PYTHON:-python3}" "$here/export.py"
taskset --cpu-list 0 ./latency time

"${CXX:-g++}" "${common[@]}" "${flags[@]}" -s "$here/small.cpp" -o small
aarch64-linux-gnu-g++ "${common[@]}" -O3 -s "$here/small.cpp" -o small_aarch64
echo "this machine: $(stat --format=%s small) bytes: $(./small)"
echo "aarch64:      $(stat --format=%s small_aarch64) bytes: $(qemu-aarch64 -L /usr/aarch64-linux-gnu small_aarch64)"
