if(NOT TARGET fusegrad::mpi)
  message(STATUS "Without MPI (libopenmpi-dev), the tests of several ranks are left out.")
  return()
endif()

fusegrad_add_kernels(rank_kernels SOURCES stub_model.cpp DATA_PARALLEL)
add_executable(distributed_ranks ranks.cpp collectives.cpp)
target_link_libraries(distributed_ranks PRIVATE test_main rank_kernels fusegrad::mpi)

set(launch ${PROJECT_SOURCE_DIR}/examples/distributed/launch.sh)
add_test(NAME integration.distributed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/jobs.sh ${launch} $<TARGET_FILE:distributed_ranks>)
set_tests_properties(integration.distributed PROPERTIES ENVIRONMENT ${unoptimized} PROCESSORS 2)

if(TARGET distributed)
  add_test(NAME integration.examples.distributed COMMAND ${launch} $<TARGET_FILE:distributed> --ranks 2 --epochs 3)
  set_tests_properties(integration.examples.distributed PROPERTIES PROCESSORS 2
    PASS_REGULAR_EXPRESSION "^device: [^\n]*ranks: 2\n.*epoch 3/3 [^\n]*\ntest accuracy: (8[5-9]|9[0-9])\\.[0-9]%\n$")
endif()
