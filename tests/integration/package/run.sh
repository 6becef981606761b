#!/usr/bin/env bash
# tests/integration/package/run.sh [CASE...]
# Uses the library as another project would, each time from an empty folder outside the checkout. The cases are the
# functions in ways.sh and compilers.sh.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/setup.sh
source "$here/../../../examples/setup.sh"
# shellcheck source=tests/integration/package/ways.sh
source "$here/ways.sh"
# shellcheck source=tests/integration/package/compilers.sh
source "$here/compilers.sh"
folder=${FUSEGRAD_BUILD_DIR:-$root/build-tests}

fail() {
  echo "$1" >&2
  exit 1
}

# prints TEXT COMMAND...
prints() {
  local printed
  printed=$("${@:2}")
  [[ $printed == "$1" ]] || fail "$2 printed \"$printed\", and not \"$1\""
}

report() {
  local status=$?
  ((status == 0)) || cat "$scratch/log" >&3
  echo "$name: status $status after $SECONDS s" >&3
  rm -rf "$scratch"
}

if [[ ${1:-} == --one ]]; then
  scratch=$(mktemp -d)
  name=$2
  trap report EXIT
  exec 3>&1 >"$scratch/log" 2>&1
  cd "$scratch"
  "case_$2"
  exit
fi

install_packages "${library_packages[@]}" libopenmpi-dev openmpi-bin git python3 pkg-config file clang-19 libc++-19-dev libc++abi-19-dev \
  g++-aarch64-linux-gnu qemu-user g++-mingw-w64-x86-64-posix
configure "$folder"
build "$folder" fusegrad_generator_main
(($# > 0)) || set -- alone aarch64 fetched installed copied newest mingw subdirectory archives
printf '%s\n' "$@" | xargs --max-procs "$jobs" --max-args 1 "$here/run.sh" --one
