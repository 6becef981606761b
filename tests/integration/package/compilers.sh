# shellcheck shell=bash disable=SC2154 # run.sh sets the folders
# The headers under several compilers and systems. Each case starts in an empty folder.

strict=(-std=c++20 -Wall -Wextra -Werror)

# other_system FOLDER: the headers that we need, apart from those of this machine's C library.
other_system() {
  mkdir "$1"
  ln -s /usr/include/{boost,CL,fmt,nlohmann,protozero,zlib.h,zconf.h} "$1"
}

everything() { find "$root/include" -name '*.hpp' ! -name '*-inl.hpp' ! -name mpi.hpp -printf '#include <%P>\n' | sort; }

# two_units COMPILER [OPTION...]: both include everything, so a definition that is not inline does not link. The second
# is a copy of the first with its `main` hidden.
two_units() {
  cp -r "$root/include" .
  { everything && cat "$here/consumer/derivative.cpp"; } >first.cpp
  "$@" "${strict[@]}" -Iinclude -c first.cpp
  objcopy --localize-symbol main first.o second.o
  "$@" first.o second.o -lOpenCL
  prints 6 ./a.out
}

case_copied() { two_units g++; }

# With the standard library of macOS.
case_newest() {
  command -v micromamba || fail "the current Boost and fmt come from conda-forge, by micromamba, which is not installed"
  micromamba create --quiet --yes --prefix "$PWD/newest" --channel conda-forge libboost-headers fmt
  two_units clang++-19 -stdlib=libc++ -isystem newest/include
}

# Windows' own header comes first, with its macros. Microsoft's form of it also defines `small`, `min` and `max`,
# which only Microsoft's standard library survives.
case_mingw() {
  other_system system
  { printf '%s\n' '#include <windows.h>' '#include <bits/stdc++.h>' '#undef NOMINMAX' '#define small char' \
    '#define min(a, b) macro' '#define max(a, b) macro' && everything && cat "$here/consumer/derivative.cpp"; } >windows.cpp
  x86_64-w64-mingw32-g++-posix "${strict[@]}" -I"$root/include" -isystem system -fsyntax-only windows.cpp
}

# In the compiled form a header gets least from the others.
case_alone() {
  local mpi
  read -ra mpi <<<"$(pkg-config --cflags mpi-c)"
  python3 "$here/chains.py" "$root/include"
  clang++-19 -std=c++20 -DFUSEGRAD_COMPILED -DOMPI_SKIP_MPICXX -I"$root/include" "${mpi[@]}" -w -fsyntax-only \
    -fdelayed-template-parsing ./*.cpp
}
