#!/usr/bin/env bash
# tests/sanitize.sh address|thread
# Runs the suites under the address and undefined-behaviour sanitizers, or those that start threads under the thread
# sanitizer.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"

case ${1:-} in
  address)
    flags="-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
    mapfile -t suites < <(find "$root/tests" -name '*_test.cpp' -printf '%P\n' | xargs dirname | cut -d/ -f1,2 | sort -u)
    ;;
  thread) flags=-fsanitize=thread suites=(unit/runtime unit/train) ;;
  *) echo "usage: tests/sanitize.sh address|thread" >&2 && exit 2 ;;
esac
areas=("${suites[@]##*/}")

install_packages "${library_packages[@]}" libonnx-testdata python3
folder=$root/build-$1
configure "$folder" -DCMAKE_CXX_FLAGS="$flags" -DFUSEGRAD_BUILD_EXAMPLES=OFF -DFUSEGRAD_BUILD_TESTS=ON \
  -DFUSEGRAD_UNITY_TESTS=ON
cmake --build "$folder" --parallel "$jobs" --target "${areas[@]/%/_test}"

# The driver keeps some memory for good. Freed memory that the sanitizer holds back would look like growth.
echo "leak:libpocl"$'\n'"leak:libLLVM"$'\n'"leak:libclang-cpp" >"$folder/leaks"
export LSAN_OPTIONS=suppressions=$folder/leaks:print_suppressions=0 ASAN_OPTIONS=quarantine_size_mb=16
export POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable
IFS='|'
exec ctest --test-dir "$folder" --parallel "$jobs" --output-on-failure -R "^(${suites[*]//\//.})(.optimized)?$"
