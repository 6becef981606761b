#!/usr/bin/env bash
# What it costs to build against the compiled library, and to ship a stub. $CXX is the compiler.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../../examples/setup.sh"

install_packages "${library_packages[@]}" time
folder=${FUSEGRAD_BUILD_DIR:-$root/build-benchmarks}
configure "$folder" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DFUSEGRAD_BUILD_TESTS=ON
build "$folder" line_stub
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# compile LABEL ARGUMENT...
compile() {
  command time --format "$1: %e s, %M KiB" \
    "${CXX:-g++}" -std=c++20 -O2 -DFUSEGRAD_COMPILED -I"$root/include" "${@:2}" 2>&1
}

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

compile "a deployed program" -I"$folder/tests/integration/package/line" "$root/tests/package/consumer/deployed.cpp" \
  "$folder/libfusegrad.a" -lOpenCL -s -o deployed
echo "its size: $(stat --format %s deployed) bytes"
./deployed >/dev/null
start=$EPOCHREALTIME
./deployed | { read -r && awk "BEGIN { printf \"its first result: %.2f s\\n\", $EPOCHREALTIME - $start }"; }
