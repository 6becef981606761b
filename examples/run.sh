#!/usr/bin/env bash
# examples/run.sh [NAME] [ARGUMENT...]
# Installs what is missing, builds the example NAME (fashion_mnist by default), and runs it.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/setup.sh"

name=fashion_mnist
if (($# > 0)) && [[ $1 != -* ]]; then
  name=$1
  shift
fi
if [[ -z $name || $name == *[./]* || ! -f $root/examples/$name/CMakeLists.txt ]]; then
  echo "There is no example \"$name\". The examples are:" >&2
  for list in "$root"/examples/*/CMakeLists.txt; do echo "  $(basename "$(dirname "$list")")" >&2; done
  exit 2
fi

packages=("${library_packages[@]}")
if [[ $name =~ ^(fashion_mnist|cnn|distributed)$ && " $*" != *" --data"* ]]; then packages+=(dataset-fashion-mnist); fi
if [[ $name == amp ]]; then packages+=(libsndfile1-dev); fi
launcher=()
if [[ $name == distributed ]]; then
  packages+=(libopenmpi-dev openmpi-bin)
  launcher=("$root/examples/distributed/launch.sh")
fi
install_packages "${packages[@]}"

# The kernels do the work, so host code is only lightly optimized. That compiles about as fast as none at all.
folder=${FUSEGRAD_BUILD_DIR:-$root/build-examples}
configure "$folder" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-Og -DNDEBUG" \
  -DFUSEGRAD_BUILD_EXAMPLES=ON -DFUSEGRAD_BUILD_TESTS=OFF
build "$folder" "$name"
exec ${launcher[@]+"${launcher[@]}"} "$folder/examples/$name/$name" "$@"
