#!/usr/bin/env bash
# tests/benchmarks/run.sh [--precision fp32|tf32|bf16] [--peers] [WORKLOAD...]
# Builds the benchmark and writes a JSON line for each measurement to standard output, and a table to standard error.
# --peers adds CLBlast, and PyTorch, JAX and tinygrad where $PYTHON (python3 by default) has them.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/setup.sh
source "$here/../../examples/setup.sh"

precision=fp32 peers=false workloads=()
while (($# > 0)); do
  case $1 in
    --precision) precision=${2:?--precision needs fp32, tf32 or bf16} && shift ;;
    --precision=*) precision=${1#*=} ;;
    --peers) peers=true ;;
    -*) sed -n '2,4s/^# //p' "$0" >&2 && exit 2 ;;
    *) workloads+=("$1") ;;
  esac
  shift
done

install_packages "${library_packages[@]}" python3
if $peers; then install_packages libclblast-dev; fi
folder=${FUSEGRAD_BUILD_DIR:-$root/build-benchmarks}
configure "$folder" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DFUSEGRAD_BUILD_TESTS=ON \
  -DFUSEGRAD_BENCHMARK_STUBS=ON
build "$folder" benchmark_steps
steps=$folder/tests/benchmarks/benchmark_steps
names=$("$steps" --list "${workloads[@]}")

# Every measurement is a process of its own, and starts with empty caches.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cold() {
  local cache
  cache=$(mktemp -d -p "$scratch")
  XDG_CACHE_HOME=$cache POCL_CACHE_DIR=$cache CUDA_CACHE_PATH=$cache TORCHINDUCTOR_CACHE_DIR=$cache \
    TRITON_CACHE_DIR=$cache CACHEDB=$cache/db "$@"
}

python=${PYTHON:-python3}
# peer MODULES COMMAND...
peer() {
  "$python" -c "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1].split())))" "$1" || return 0
  cold "$python" "${@:2}" || echo "${*:2} failed, and is left out" >&2
}

for name in $names; do
  for form in fusegrad fusegrad-stub fusegrad-gpu; do
    cold "$steps" --precision "$precision" --form "$form" "$name"
  done
  if $peers; then
    peer torch "$here/peers/torch_peer.py" --precision "$precision" "$name"
    peer "jax optax" "$here/peers/jax_peer.py" "$precision" "$name"
    [[ $precision != fp32 ]] || DEV=CL peer tinygrad "$here/peers/tinygrad_peer.py" "$name"
    if [[ $precision == fp32 && $name == gemm* ]]; then
      { build "$folder" benchmark_clblast && cold "$folder/tests/benchmarks/benchmark_clblast" "$name"; } ||
        echo "CLBlast is missing or failed, and is left out" >&2
    fi
  fi
done | tee "$scratch/lines"
"$python" "$here/report.py" <"$scratch/lines" >&2
