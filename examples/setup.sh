# shellcheck shell=bash
# Sourced by the scripts that install and build. All that it prints goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

# What the library and the examples need, by its Debian and Ubuntu names.
# shellcheck disable=SC2034 # for the scripts that source this one
library_packages=(g++ cmake ninja-build ccache libboost-dev libfmt-dev doctest-dev libcli11-dev zlib1g-dev
  nlohmann-json3-dev libprotozero-dev libstb-dev libicu-dev ocl-icd-opencl-dev opencl-headers pocl-opencl-icd)

# Without this, ccache passes over all files that use a precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros

# install_packages PACKAGE...: installs those that are missing. Failing is not fatal, since they may be here in
# another form; if they are not, the build says so.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. You need a C++20 compiler, CMake 3.22, Boost 1.74," \
      "fmt 8, doctest, CLI11, zlib, nlohmann-json, protozero, stb, ICU, the OpenCL loader and headers, a driver such" \
      "as PoCL, and the Fashion-MNIST files. Debian's names are: $*"
    return
  fi
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Installing: ${missing[*]}"
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
    echo "Going on without them. To install them yourself: sudo apt-get install ${missing[*]}"
} >&2

# configure FOLDER [CMAKE OPTION...]: with Ninja and ccache where they are installed.
configure() {
  local options=(-S "$root" -B "$1" --log-level=WARNING)
  if [[ ! -f $1/CMakeCache.txt ]] && command -v ninja >/dev/null; then options+=(-G Ninja); fi
  if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  cmake "${options[@]}" "${@:2}"
} >&2

# build FOLDER [TARGET]
build() {
  cmake --build "$1" --parallel "$jobs" ${2:+--target "$2"}
} >&2
