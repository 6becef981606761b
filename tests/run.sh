#!/usr/bin/env bash
# tests/run.sh [CTEST ARGUMENT...]
# Installs what is missing, builds everything, and runs the tests. `tests/run.sh -R runtime` runs some of them.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"

install_packages "${library_packages[@]}" dataset-fashion-mnist oclgrind libclblast-dev libopenmpi-dev openmpi-bin \
  libsndfile1-dev libonnx-testdata python3 mold

# Unoptimized: the time goes into compiling the tests and their kernels, not into running host code. There are about
# 60 programs, so a fast linker pays.
folder=${FUSEGRAD_BUILD_DIR:-$root/build-tests}
configure "$folder" -DCMAKE_CXX_FLAGS="-Wall -Wextra ${CXXFLAGS:-}" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
  -DFUSEGRAD_BUILD_EXAMPLES=ON -DFUSEGRAD_BUILD_TESTS=ON -DFUSEGRAD_UNITY_TESTS=ON \
  -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=mold
build "$folder"
exec ctest --test-dir "$folder" --parallel "$jobs" --output-on-failure --no-tests=error --timeout 1500 "$@"
