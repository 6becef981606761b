# shellcheck shell=bash disable=SC2154 # run.sh sets the folders
# The ways to get the library. Each case starts in an empty folder.

# consume [CMAKE OPTION...]: configures a copy of the consumer.
consume() {
  cp -r "$here/consumer" .
  cmake -S consumer -B out -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
}

# sources FOLDER: the checkout as it is now, without its builds.
sources() {
  cpack --config "$folder/CPackSourceConfig.cmake" -B archive
  mkdir -p "$1"
  tar -xf archive/fusegrad-*.tar.gz --strip-components 1 -C "$1"
}

deploys() {
  prints 40 out/deployed
  prints 21 out/deployed
  ! readelf --dynamic out/deployed | grep NEEDED | grep -vE '\[(lib(OpenCL|stdc\+\+|gcc_s|m|c)\.so|ld-linux)' ||
    fail "a deployed program needs more than the OpenCL loader"
}

leaks_nothing() {
  ! grep -E ' -W|/(tests|examples)/' out/compile_commands.json || fail "our flags, tests or examples are in the build"
  ctest --test-dir out --show-only | grep 'Total Tests: 0'
  cmake --install out --prefix "$PWD/theirs"
  [[ ! -e theirs ]] || fail "our files are installed with another project"
}

case_installed() {
  cmake --install "$folder" --prefix "$PWD/first"
  mv first "moved here"
  ! grep -rIF -e "$root" -e "$PWD" "moved here" || fail "the installed files name a place"
  consume -DCMAKE_PREFIX_PATH="$PWD/moved here"
  cmake --build out --parallel 1
  prints 6 out/compiled
  prints 6 out/header_only
  out/ranks
  deploys

  mv "moved here" again
  local flags
  read -ra flags <<<"$(pkg-config --cflags --libs "$(find "$PWD/again" -name fusegrad.pc)")"
  g++ -std=c++20 consumer/derivative.cpp "${flags[@]}"
  prints 6 ./a.out
}

# The implementation file, as it is installed. It must hold all bodies but fmt's, which it takes from fmt's headers.
case_one_file() {
  cmake --install "$folder" --prefix "$PWD"
  g++ "${strict[@]}" -Iinclude -DFUSEGRAD_WITH_ZLIB -DFUSEGRAD_WITH_ONNX -MMD -c include/fusegrad/fusegrad.cpp
  ! find include -name '*-inl.hpp' ! -path '*/core/format-inl.hpp' | grep -vxFf <(tr ' ' '\n' <fusegrad.d) ||
    fail "fusegrad.cpp lacks these bodies"
  g++ -std=c++20 -Iinclude -DFUSEGRAD_COMPILED "$here/consumer/derivative.cpp" fusegrad.o -lOpenCL -lz
  prints 6 ./a.out
}

case_fetched() {
  sources upstream
  git -C upstream init --quiet --initial-branch main
  git -C upstream add --all
  git -C upstream -c user.name=test -c user.email= commit --quiet --message "The sources"
  consume -DREPOSITORY="file://$PWD/upstream"
  leaks_nothing
  cmake --build out --parallel 1 --target compiled deployed
  prints 6 out/compiled
  deploys
}

# Without the libraries that only some headers need.
case_subdirectory() {
  sources consumer/fusegrad
  consume -DCMAKE_DISABLE_FIND_PACKAGE_{ZLIB,nlohmann_json,MPI,doctest,CLI11}=ON
  leaks_nothing
  cmake --build out --parallel 1 --target header_only
  prints 6 out/header_only
  [[ -z $(find out -name '*.a') ]] || fail "a header-only user had to build the library"
}

case_archives() {
  sources unpacked
  ! find unpacked -maxdepth 1 -name 'build*' -o -name .git | grep . || fail "the source archive holds more than sources"
  git -C "$root" ls-files -z | (cd unpacked && xargs -0 ls >/dev/null)

  cpack --config "$folder/CPackConfig.cmake" -B archive
  prints libfusegrad-dev dpkg-deb --field archive/*.deb Package
  dpkg-deb --extract archive/*.deb system
  consume -DCMAKE_PREFIX_PATH="$PWD/system/usr"
  cmake --build out --target compiled
  prints 6 out/compiled
}

# The generator is built for this machine, and the program for another. That one's OpenCL loader is a stand-in with no
# drivers, so the program gets as far as looking for a device. With ARM64_ROOT, a tree that has PoCL, it also trains.
case_aarch64() {
  other_system sysroot
  nm --dynamic --defined-only "$(g++ -print-file-name=libOpenCL.so)" |
    sed -nE 's/.* T (cl[A-Za-z0-9]+).*/int \1(void) { return -1001; }/p' |
    aarch64-linux-gnu-gcc -x c - -shared -Wl,-soname,libOpenCL.so.1 -o sysroot/libOpenCL.so.1
  ln -s libOpenCL.so.1 sysroot/libOpenCL.so
  sources consumer/fusegrad
  consume -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DOpenCL_LIBRARY="$PWD/sysroot/libOpenCL.so" -DOpenCL_INCLUDE_DIR="$PWD/sysroot" -DSTUB_OPTIONS=HEADER_ONLY \
    -DCMAKE_SKIP_RPATH=ON \
    -Dfmt_DIR="/usr/lib/$(g++ -print-multiarch)/cmake/fmt" \
    -DBoost_DIR="$(dirname "$(find /usr/lib/*/cmake -name BoostConfig.cmake)")"
  CMAKE_BUILD_PARALLEL_LEVEL=1 cmake --build out --target deployed
  file out/deployed | grep aarch64
  ! qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$PWD/sysroot" out/deployed 2>errors || fail "the stand-in has a device"
  grep "no OpenCL device" errors
  [[ -n ${ARM64_ROOT:-} ]] || return 0
  # PoCL finds its own files from its library's path, and links each kernel with this machine's cross linker.
  local emulated=(env -u OCL_ICD_FILENAMES OCL_ICD_VENDORS="$ARM64_ROOT/etc/OpenCL/vendors"
    COMPILER_PATH=/usr/aarch64-linux-gnu/bin LIBRARY_PATH="$(dirname "$(aarch64-linux-gnu-gcc -print-libgcc-file-name)")"
    qemu-aarch64 -L "$ARM64_ROOT" -E LD_LIBRARY_PATH="$ARM64_ROOT/usr/lib/aarch64-linux-gnu")
  prints 40 "${emulated[@]}" out/deployed
  prints 21 "${emulated[@]}" out/deployed
}
