#!/usr/bin/env bash
# launch.sh PROGRAM [--ranks N] [ARGUMENT...]
# Starts N ranks (2 by default) on this machine, even as root, in a container, or with fewer cores than ranks.
set -euo pipefail

ranks=2
command=()
while (($# > 0)); do
  case $1 in
    --ranks) ranks=${2:-} && shift $(($# > 1)) ;;
    --ranks=*) ranks=${1#*=} ;;
    *) command+=("$1") ;;
  esac
  shift
done
if [[ ! $ranks =~ ^[1-9][0-9]{0,3}$ ]]; then
  echo "--ranks is \"$ranks\", and must be a number from 1 to 9999" >&2
  exit 2
fi

# Open MPI's settings, which another MPI ignores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=${OMPI_MCA_btl:-self,vader}
export OMPI_MCA_btl_vader_single_copy_mechanism=none # containers forbid reading another process's memory
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo

# Each rank's PoCL would otherwise start a thread for every core.
cores=$(getconf _NPROCESSORS_ONLN)
export POCL_MAX_PTHREAD_COUNT=${POCL_MAX_PTHREAD_COUNT:-$((cores > ranks ? cores / ranks : 1))}

exec mpirun -n "$ranks" "${command[@]}"
