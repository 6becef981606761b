option(FUSEGRAD_UNITY_TESTS "Compile each suite as one file, with a precompiled header: quicker from scratch" OFF)

find_package(doctest REQUIRED)

set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_SOURCE_DIR}/support/environment.cmake)

# PoCL takes about three times as long to build a kernel if it optimizes it.
set(unoptimized POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable)

# These suites build many small kernels, and are not about the kernels' code. Only their cases that are marked
# `doctest::test_suite("optimized")` run with the driver's optimizer on.
set(mostly_unoptimized unit.autodiff unit.check unit.optim unit.train conformance.composites
  conformance.language conformance.layers conformance.loops integration.programs)

add_library(test_main OBJECT support/main.cpp)
target_include_directories(test_main PUBLIC .)
target_link_libraries(test_main PUBLIC doctest::doctest fusegrad::fusegrad)

# The *_test.cpp files in and below KIND/AREA make the program AREA_test and the test KIND.AREA. Those directly in KIND
# make KIND_test and the test KIND.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  string(REGEX MATCH "^[^/]+(/[^/]+)?" folder ${folder})
  cmake_path(GET folder FILENAME area)
  string(REPLACE / . suite ${folder})
  if(NOT TEST ${suite})
    add_executable(${area}_test)
    list(APPEND programs ${area}_test)
    target_link_libraries(${area}_test PRIVATE test_main)
    set_target_properties(${area}_test PROPERTIES UNITY_BUILD ${FUSEGRAD_UNITY_TESTS} UNITY_BUILD_BATCH_SIZE 0
      UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
    if(suite IN_LIST mostly_unoptimized)
      add_test(NAME ${suite} COMMAND ${area}_test --test-suite-exclude=optimized)
      add_test(NAME ${suite}.optimized COMMAND ${area}_test --test-suite=optimized)
      set_tests_properties(${suite} PROPERTIES ENVIRONMENT ${unoptimized})
      set_tests_properties(${suite}.optimized PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
    else()
      add_test(NAME ${suite} COMMAND ${area}_test)
    endif()
  endif()
  target_sources(${area}_test PRIVATE ${source})
endforeach()

# PoCL then has 1 GiB, of which one buffer may take a quarter.
set_tests_properties(integration.limits PROPERTIES ENVIRONMENT POCL_MEMORY_LIMIT=1)

# The longest tests start first, so that no core is idle at the end. Only the order of the costs matters.
set_tests_properties(conformance.kernels PROPERTIES COST 200)
set_tests_properties(conformance.composites conformance.composites.optimized conformance.language conformance.loops
  unit.optim unit.train PROPERTIES COST 70)
set_tests_properties(conformance.layers conformance.operations unit.nn unit.program PROPERTIES COST 40)

# A folder adds whatever else it needs in a CMakeLists.txt of its own.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt */*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# These targets all include the whole interface, or most of it, and so share one precompiled header.
if(FUSEGRAD_UNITY_TESTS)
  add_library(precompiled OBJECT support/precompiled.cpp)
  target_link_libraries(precompiled PRIVATE fusegrad::fusegrad)
  target_precompile_headers(precompiled PRIVATE
    <fusegrad/fusegrad.hpp> <fstream> <iomanip> <iostream> <random> <sstream>)

  set(others actor_critic amp check_devices cnn gpt gpt2 gpt2_model image_fit mesh nerf pinn ray_march resnet18 simulation
    splats tabular xor benchmark_steps benchmark_workloads distributed_ranks manual random_graphs real_models_test tutorial)
  get_property(stubs GLOBAL PROPERTY FUSEGRAD_STUBS)
  list(TRANSFORM stubs APPEND _generator)
  foreach(target IN LISTS programs stubs others)
    if(TARGET ${target})
      target_precompile_headers(${target} REUSE_FROM precompiled)
    endif()
  endforeach()
endif()
