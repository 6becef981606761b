# shellcheck shell=bash disable=SC2154 # run.sh sets the folders
# Each driver and compiler has a folder of its own, so that no other program finds it. on_NAME runs a command with one.

# from_conda FOLDER PACKAGE
from_conda() {
  [[ ! -e $drivers/$1/installed ]] || return 0
  command -v micromamba >/dev/null || { echo "$2 comes from conda-forge, by micromamba, which is not installed" >&2 && exit 1; }
  rm -rf "${drivers:?}/$1"
  micromamba create --quiet --yes --prefix "$drivers/$1" --channel conda-forge "$2"
  touch "$drivers/$1/installed"
}

# from_debian FOLDER RELEASE PACKAGES [OPTION...]: unpacks them, with all that they need.
from_debian() {
  [[ ! -e $drivers/$1/installed ]] || return 0
  install_packages mmdebstrap
  rm -rf "${drivers:?}/$1" && mkdir -p "$drivers"
  mmdebstrap --quiet --variant=extract --include="$3" "${@:4}" "$2" "$drivers/$1"
  touch "$drivers/$1/installed"
}

# only VENDORS COMMAND...
only() { env -u OCL_ICD_FILENAMES -u FUSEGRAD_DEVICE OCL_ICD_VENDORS="$1" "${@:2}"; }

install_intel() { from_conda intel intel-opencl-rt; }
on_intel() { only "$drivers/intel/etc/OpenCL/vendors" LD_LIBRARY_PATH="$drivers/intel/lib" "$@"; }

install_pocl() { from_conda pocl pocl-cpu; }
on_pocl() { only "$drivers/pocl/etc/OpenCL/vendors" "$@"; }

# Mesa looks for libclc and clang's headers in their usual places, and needs the C library of its own release.
install_rusticl() {
  install_packages libclc-15 clang-19
  from_debian rusticl trixie mesa-opencl-icd,ocl-icd-libopencl1,libstdc++6
}
on_rusticl() {
  local libraries=$drivers/rusticl/usr/lib/x86_64-linux-gnu
  only "$libraries/libRusticlOpenCL.so.1" RUSTICL_ENABLE=llvmpipe \
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$@"
}

install_amd() { install_packages clang-19 && from_conda amd rocm-device-libs; }
install_intel_gpu() { from_debian intel_gpu bookworm intel-opencl-icd; }
install_nvidia() { install_packages clang-19 libclc-15 && from_conda nvidia cuda-nvcc-tools; }
install_arm64() { from_debian arm64 bookworm pocl-opencl-icd,ocl-icd-opencl-dev --architectures=arm64; }
