#!/usr/bin/env bash
# What only a build can show of fusegrad_add_kernels().
set -euo pipefail
cmake=$1 build=$2 here=$3 compiler=$4 include=$5

fail() {
  echo "$1" >&2
  exit 1
}

# The generator is given no OpenCL driver.
rebuild_with() {
  echo "inline constexpr float factor = $1;" >"$here/include/factor.hpp"
  OCL_ICD_VENDORS=$here/include "$cmake" --build "$build" --target stub_only
}

[[ $("$here/stub_only") == 14 ]] || fail "the stub computes the wrong value"

symbols=$(nm --demangle "$here/stub_only")
[[ $symbols == *fusegrad::compiled::Stub* ]] || fail "the program's symbols cannot be read"
! grep -E 'fusegrad::compiled::(ir|autodiff|compiler|opencl)::' <<<"$symbols" || fail "the program carries the compiler"

for target in cpu gpu nvidia; do
  grep -q __kernel "$here/sample_kernels/kernels/classify.$target"*.cl || fail "there is no .cl file for $target"
done

errors=$(sed 's/format_version == [0-9]*/format_version == 0/' "$here/sample_kernels/sample_kernels.hpp" |
  "$compiler" -std=c++20 -DFUSEGRAD_COMPILED -I"$include" -fsyntax-only -x c++ - 2>&1) && fail "an old stub compiles"
[[ $errors == *"another version of fusegrad"* ]] || fail "an old stub fails for another reason: $errors"

trap 'rebuild_with 2' EXIT
rebuild_with 3
[[ $("$here/stub_only") == 21 ]] || fail "the stub did not follow the model"
