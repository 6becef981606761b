#!/usr/bin/env bash
# jobs.sh LAUNCHER PROGRAM: runs the cases of this folder as jobs of several ranks.
set -euo pipefail
launcher=$1 program=$2
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# job TRANSPORT RANKS FILTER. Open MPI calls shared memory vader.
job() {
  echo "== $* (at $SECONDS s)"
  OMPI_MCA_btl=self,$1 timeout 180 "$launcher" "$program" --ranks "$2" "$3" --no-intro --no-colors
}

# passes JOB...: and some case must have run.
passes() {
  job "$@" | tee log
  grep -Eq "test cases: +[1-9]" log
}

# fails PATTERN JOB...: it must end by itself, as a failure, and say why.
fails() {
  local status=0
  job "${@:2}" >log 2>&1 || status=$?
  cat log
  ((status != 0 && status != 124))
  grep -q "$1" log
}

passes vader 2 -ts=training,features
passes tcp 3 -ts=training,features
POCL_EXTRA_BUILD_FLAGS='' passes tcp 2 -ts=training # with the driver's optimizer
passes vader 3 -ts=training,collectives

fails "rank 1 .* signal 9" tcp 2 -tc=killed
passes vader 3 -tc=resumed

rm run.safetensors
fails "label 4 is outside" vader 2 "-tc=bad label"
passes vader 1 "-tc=saved before the bad label"

fails "rank 1 has ended, and fit needs all ranks" vader 2 -tc=deserted
