cmake_minimum_required(VERSION 3.22)

file(STRINGS include/fusegrad/core/version.hpp version REGEX "^#define FUSEGRAD_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(fusegrad VERSION ${version} LANGUAGES CXX
  DESCRIPTION "Trains and runs differentiable models on any OpenCL device")

option(FUSEGRAD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FUSEGRAD_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(FUSEGRAD_INSTALL "Add rules to install and package the library" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  # g++ spends about a sixth of its time collecting garbage, unless its heap may first grow to 2 GiB.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=2097152>)
endif()

set(fusegrad_headers ${PROJECT_SOURCE_DIR}/include)
include(codegen/cmake/libraries.cmake)
include(codegen/cmake/fusegrad_add_kernels.cmake)
if(FUSEGRAD_INSTALL)
  include(codegen/cmake/install.cmake)
endif()

if(FUSEGRAD_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(FUSEGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
