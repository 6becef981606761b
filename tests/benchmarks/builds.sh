#!/usr/bin/env bash
# tests/benchmarks/builds.sh [SCRIPT...]
# Times builds of single programs in each form of the library, and a deployed stub. $CXX is the compiler.
# Given scripts such as examples/run.sh, tests/run.sh or .ci/run, it times those instead: each in a new clone of the
# last commit, with empty caches.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../../examples/setup.sh"

install_packages "${library_packages[@]}" time git
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for script in "$@"; do
  fresh=$(mktemp -d -p "$scratch")
  git clone --quiet "$root" "$fresh/clone"
  env -u FUSEGRAD_BUILD_DIR -C "$fresh/clone" XDG_CACHE_HOME="$fresh/cache" CCACHE_DIR="$fresh/ccache" \
    POCL_CACHE_DIR="$fresh/pocl" time --output "$fresh/time" --format "$script: %e s, %U + %S s of CPU" "$script" >&2
  cat "$fresh/time"
done
(($# == 0)) || exit 0

folder=${FUSEGRAD_BUILD_DIR:-$root/build-benchmarks}
configure "$folder" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DFUSEGRAD_BUILD_TESTS=ON
build "$folder" line_stub
cd "$scratch"

# plain LABEL ARGUMENT...: with no more options than docs/installing.md shows.
plain() { command time --format "$1: %e s, %M KiB" "${CXX:-g++}" -std=c++20 -I"$root/include" "${@:2}" 2>&1; }

# compile LABEL ARGUMENT...
compile() { plain "$1" -O2 -DFUSEGRAD_COMPILED "${@:2}"; }

# model COUNT: a training step of so many operations in a row, each with its own variable of type auto.
model() {
  local forms=('fg::matmul(@, w)' '@ + x0' 'fg::tanh(@)' '@ * x0' 'fg::softmax(@)' '@ - 0.5F' 'fg::flip<1>(@)') i
  echo '#include <fusegrad/fusegrad.hpp>
    namespace fg = fusegrad;
    int main() {
      const fg::Input<"x", fg::Shape<fg::dyn, 16>> x0;
      const fg::Parameter<fg::Shape<16, 16>> w;'
  RANDOM=1
  for ((i = 0; i < $1; ++i)); do echo "const auto x$((i + 1)) = ${forms[RANDOM % ${#forms[@]}]/@/x$i};"; done
  echo "const auto step = fg::compile(fg::Device::best(), fg::minimize(fg::mean(x$1), w, fg::Adam{})); }"
}

for count in 10 100 1000; do
  model "$count" >model.cpp
  compile "$count operations" -c model.cpp
done
compile "the gpt example" -I"$root/examples" -c "$root/examples/gpt/main.cpp"

consumer=$root/tests/integration/package/consumer
program=$consumer/derivative.cpp
plain "a header-only program" "$program" -lOpenCL
plain "the implementation file" -O2 -c "$root/include/fusegrad/fusegrad.cpp"
plain "the same program with that file" -DFUSEGRAD_COMPILED "$program" fusegrad.o -lOpenCL
mkdir -p precompiled/fusegrad
plain "the precompiled header" -w -DFUSEGRAD_COMPILED "$root/include/fusegrad/fusegrad.hpp" \
  -o precompiled/fusegrad/fusegrad.hpp.gch
plain "the same program with both" -DFUSEGRAD_COMPILED -iquote precompiled -include fusegrad/fusegrad.hpp "$program" \
  fusegrad.o -lOpenCL

compile "a deployed program" -I"$folder/tests/integration/package/line" "$consumer/deployed.cpp" \
  "$folder/libfusegrad.a" -lOpenCL -s -o deployed
echo "its size: $(stat --format %s deployed) bytes"
./deployed >/dev/null
start=$EPOCHREALTIME
./deployed | { read -r && awk "BEGIN { printf \"its first result: %.2f s\\n\", $EPOCHREALTIME - $start }"; }
