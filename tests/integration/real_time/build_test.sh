#!/usr/bin/env bash
# What only a compiler can show of a C++ header.
set -euo pipefail
compiler=$1 agent=$2 policy=$3 small_policy=$4 checksum=$5
here=$(cd "$(dirname "$0")" && pwd)
small=$here/../../benchmarks/real_time/small.cpp
strict=(-std=c++20 -Wall -Wextra -Wpedantic -Werror -I"$agent" -I"$policy")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "$1" >&2
  exit 1
}

# Code can allocate, lock, throw or enter the system only through a symbol from elsewhere or an instruction for that.
# These symbols only copy memory or compute.
pure='^(mem(cpy|move|set|cmp)|bcmp|(cos|fmod|log|pow|rint|sin|sincos)f?|__stack_chk_fail|_GLOBAL_OFFSET_TABLE_)$'
for lanes in 4 1; do
  "$compiler" "${strict[@]}" -O2 -DFUSEGRAD_LANES=$lanes -c "$here/all_members.cpp" -o members.o
  nm --defined-only members.o | grep -w call_all_members >/dev/null || fail "the object has no code"
  ! nm --undefined-only --format=just-symbols members.o | grep -Ev "$pure" || fail "the header needs these symbols"
  ! objdump --disassemble --no-show-raw-insn members.o | grep -E '^ *[0-9a-f]+:\s+(syscall|sysenter|int |svc|lock|ld[a]?xr)' ||
    fail "the header has these instructions"
done

! grep '#include' "$agent/agent_cpp.hpp" | grep -Ev '^#include <[a-z_]+>$' || fail "the header needs more than the standard library"
errors=$("$compiler" "${strict[@]}" -ffast-math -E "$small" 2>&1 >/dev/null) && fail "-ffast-math is accepted"
[[ $errors == *"without -ffast-math"* ]] || fail "-ffast-math fails for another reason: $errors"

if command -v clang++-19 >/dev/null && grep -qw avx2 /proc/cpuinfo; then
  clang++-19 "${strict[@]}" -O2 -mavx2 -mfma "$here/checksum.cpp" -o checksum
  [[ $(./checksum) == "$("$checksum")" ]] || fail "clang gives other results with vectors of 8"
fi

# is_small_and_right COMPILER [EMULATOR...]
is_small_and_right() {
  "$1" "${strict[@]}" -O2 -s "$small" -o small
  (($(stat --format=%s small) < 100000)) || fail "$1 makes a program of $(stat --format=%s small) bytes"
  [[ $("${@:2}" ./small) == "$("$small_policy")" ]] || fail "$1 gives other results"
}
is_small_and_right "$compiler"
if command -v clang++ >/dev/null; then is_small_and_right clang++; fi
if command -v aarch64-linux-gnu-g++ >/dev/null && command -v qemu-aarch64 >/dev/null; then
  is_small_and_right aarch64-linux-gnu-g++ qemu-aarch64 -L /usr/aarch64-linux-gnu
fi
