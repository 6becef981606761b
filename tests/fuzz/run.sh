#!/usr/bin/env bash
# tests/fuzz/run.sh [SECONDS [READER...]]
# Fuzzes each reader of files under the address and undefined-behaviour sanitizers. No input may take 2 seconds, or
# make a reader ask for 80 MiB. One that fails is left in the build folder.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../../examples/setup.sh"

seconds=${1:-60}
readers=("${@:2}")
((${#readers[@]} > 0)) || readers=(safetensors shards npy npz idx csv onnx tuning cache)

install_packages "${library_packages[@]}" clang-19 libclang-rt-19-dev libonnx-testdata
folder=${FUSEGRAD_BUILD_DIR:-$root/build-fuzz}
mkdir -p "$folder"
sanitizers=("-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all)
ccache clang++-19 -std=c++20 -O1 -gline-tables-only "${sanitizers[@]}" -D_GLIBCXX_ASSERTIONS -DFUSEGRAD_WITH_ZLIB \
  -I"$root/include" -c "$root/tests/fuzz/readers/readers.cpp" -o "$folder/readers.o"
clang++-19 "${sanitizers[@]}" "$folder/readers.o" -lz -o "$folder/readers"

scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT
for reader in "${readers[@]}"; do
  mkdir -p "$scratch/$reader/corpus"
  if [[ $reader == onnx ]]; then # the standard's cases have every operator
    for model in /usr/share/libonnx-testdata/data/node/*/model.onnx; do
      cp "$model" "$scratch/onnx/corpus/$(basename "$(dirname "$model")")"
    done
  fi
  printf '%s: ' "$reader"
  FUSEGRAD_READER=$reader FUSEGRAD_FOLDER=$scratch/$reader "$folder/readers" "$scratch/$reader/corpus" \
    -max_total_time="$seconds" -timeout=2 -malloc_limit_mb=80 -artifact_prefix="$folder/$reader-" \
    2>"$folder/$reader.log" || { tail -n 40 "$folder/$reader.log" && exit 1; }
  grep DONE "$folder/$reader.log"
done
