# Somebody else's project. ../run.sh copies it out of the checkout.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(fusegrad GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(fusegrad)
elseif(EXISTS ${PROJECT_SOURCE_DIR}/fusegrad)
  add_subdirectory(fusegrad)
else()
  find_package(fusegrad 1.0 REQUIRED COMPONENTS mpi)
  add_executable(ranks ranks.cpp)
  target_link_libraries(ranks PRIVATE fusegrad::fusegrad fusegrad::mpi)
endif()
enable_testing()

add_executable(compiled derivative.cpp)
target_link_libraries(compiled PRIVATE fusegrad::fusegrad)

add_executable(header_only echo.cpp)
target_link_libraries(header_only PRIVATE fusegrad::header_only)

add_library(settings INTERFACE)
target_compile_definitions(settings INTERFACE RATE=0.1)
fusegrad_add_kernels(line SOURCES model.cpp LIBRARIES settings ${STUB_OPTIONS})
add_executable(deployed deployed.cpp)
target_link_libraries(deployed PRIVATE line)
