#!/usr/bin/env bash
# tests/drivers/run.sh [--graphs N] [--slice] [CASE...]
# Installs other vendors' drivers and compilers into build-drivers, and tries fusegrad with each. The cases are:
#   intel pocl rusticl                  the conformance tests, and 300 or N random graphs; with --slice only a few tests
#   gfx90a gfx1030 gfx1100 dg2 sm_86    the registers that the benchmark's kernels spill
#   wine qemu                           a program for Windows, and one for aarch64
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/setup.sh
source "$here/../../examples/setup.sh"
folder=${FUSEGRAD_BUILD_DIR:-$root/build-tests}
drivers=${FUSEGRAD_DRIVERS_DIR:-$root/build-drivers}
# shellcheck source=tests/drivers/install.sh
source "$here/install.sh"

graphs=300 slice=false
while [[ ${1:-} == -* ]]; do
  case $1 in
    --graphs) graphs=${2:?--graphs needs a number} && shift ;;
    --slice) slice=true ;;
    *) sed -n '2,6s/^# //p' "$0" >&2 && exit 2 ;;
  esac
  shift
done

# Passes the output of a suite on. It fails unless the suite ended, and each error was the refusal of a step that is beyond
# the device: one in double, or one that was planned for more local memory.
judge() {
  awk '{ print } /ERROR:/ && !/computes in double, which|bytes of local memory, and/ { wrong = 1 } /test cases:/ { ended = 1 }
    END { exit wrong || !ended }'
}

# conform DRIVER
conform() {
  local suite suites=(kernels composites language layers loops operations) only=()
  if $slice; then suites=(kernels) only=('--test-case=*sub-groups*,*complement*'); fi
  "install_$1"
  build "$folder" random_graphs
  for suite in "${suites[@]}"; do
    build "$folder" "${suite}_test"
    { "on_$1" "$folder/tests/${suite}_test" "${only[@]}" || true; } | judge
  done
  "on_$1" "$folder/tests/fuzz/graphs/random_graphs" 22000 "$graphs" --unfused-every 8
}

# spill CHIP
spill() {
  case $1 in
    gfx*) install_amd ;;
    dg2) install_intel_gpu ;;
    sm_*) install_nvidia ;;
  esac
  build "$folder" write_kernels
  "$folder/tests/drivers/write_kernels" "$1" | python3 "$here/spills.py" "$1" "$drivers" --jobs "$jobs"
}

# Wine's OpenCL passes each call on to this machine's driver.
windows() {
  install_packages wine wine64 g++-mingw-w64-x86-64-posix clang-19 lld-19
  mkdir -p "$drivers/wine/include" && cd "$drivers/wine"
  ln -sf /usr/include/{boost,CL,fmt,nlohmann} include
  { echo EXPORTS && nm --dynamic --defined-only "$(g++ -print-file-name=libOpenCL.so)" |
    sed -nE 's/.* T (cl[A-Za-z0-9]+).*/\1/p'; } >OpenCL.def
  x86_64-w64-mingw32-dlltool --input-def OpenCL.def --dllname OpenCL.dll --output-lib libOpenCL.a
  # The library's own units, a little optimized: the assembler has room for only 10 MB of names.
  printf '%s\n' "$folder"/fusegrad/{compiler,targets,language,runtime,safetensors}.cpp "$here/resume.cpp" |
    xargs --max-procs "$jobs" --max-args 1 ccache x86_64-w64-mingw32-g++-posix -std=c++20 -Og -Wa,-mbig-obj \
      -DFUSEGRAD_COMPILED -I"$root/include" -I"$folder/tests/drivers" -isystem include -c
  # GNU's linker takes minutes over so many sections.
  clang++-19 --target=x86_64-w64-mingw32 -fuse-ld=lld -static ./*.o -L. -lOpenCL -lpthread -o resume.exe \
    -L"$(dirname "$(x86_64-w64-mingw32-g++-posix -print-libgcc-file-name)")"
  LC_ALL=C.UTF-8 WINEPREFIX=$PWD/prefix WINEDEBUG=-all wine resume.exe
}

if (($# == 1)); then
  [[ -f $folder/CMakeCache.txt ]] || "$root/tests/run.sh" --show-only >/dev/null
  case $1 in
    intel | pocl | rusticl) conform "$1" ;;
    gfx* | dg2 | sm_*) spill "$1" ;;
    wine) windows ;;
    qemu) install_arm64 && ARM64_ROOT=$drivers/arm64 "$root/tests/integration/package/run.sh" aarch64 ;;
    *) echo "there is no case $1" >&2 && exit 2 ;;
  esac
  exit
fi

(($# > 0)) || set -- intel pocl rusticl gfx90a gfx1030 gfx1100 dg2 sm_86 wine qemu
options=(--graphs "$graphs") failed=()
if $slice; then options+=(--slice); fi
for name in "$@"; do
  printf '\n== %s\n' "$name"
  "$0" "${options[@]}" "$name" || failed+=("$name")
done
((${#failed[@]} == 0)) || { echo "Failed: ${failed[*]}" && exit 1; }
