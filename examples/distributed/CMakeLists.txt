if(NOT TARGET fusegrad::mpi)
  message(STATUS "Without MPI (libopenmpi-dev), the distributed example is left out.")
  return()
endif()
find_package(ZLIB REQUIRED)

fusegrad_add_kernels(distributed_kernels SOURCES ../fashion_mnist/model.cpp DATA_PARALLEL)

add_executable(distributed main.cpp)
target_link_libraries(distributed PRIVATE distributed_kernels example_common fusegrad::mpi ZLIB::ZLIB)
