option(FUSEGRAD_UNITY_TESTS "Compile each folder's tests as one file: quicker from scratch, slower after an edit" OFF)

find_package(doctest REQUIRED)

add_library(test_main OBJECT main.cpp)
target_include_directories(test_main PUBLIC .)
target_link_libraries(test_main PUBLIC doctest::doctest fusegrad::fusegrad)

# Each folder's *_test.cpp files make one program.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH area)
  if(NOT TARGET ${area}_test)
    add_executable(${area}_test)
    target_link_libraries(${area}_test PRIVATE test_main)
    set_target_properties(${area}_test PROPERTIES UNITY_BUILD ${FUSEGRAD_UNITY_TESTS} UNITY_BUILD_BATCH_SIZE 0
      UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
    add_test(NAME ${area} COMMAND ${area}_test)
  endif()
  target_sources(${area}_test PRIVATE ${source})
endforeach()

# Many small kernels take three times as long if PoCL optimizes them. These suites are not about the kernels' code.
set_tests_properties(autodiff check layers loops optimizers programs train PROPERTIES ENVIRONMENT POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable)

# PoCL then has 1 GiB, of which one buffer may take a quarter.
set_tests_properties(limits PROPERTIES ENVIRONMENT POCL_MEMORY_LIMIT=1)

# A folder adds whatever else it needs in a CMakeLists.txt of its own.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH area)
  add_subdirectory(${area})
endforeach()
