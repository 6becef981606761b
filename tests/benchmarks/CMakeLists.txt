find_package(CLI11 REQUIRED)

option(FUSEGRAD_BENCHMARK_STUBS "Generate a stub for every workload, and not just for the first" OFF)
add_compile_definitions(BENCHMARK_STUB_FOR_ALL=$<BOOL:${FUSEGRAD_BENCHMARK_STUBS}>)

add_library(benchmark_workloads STATIC entry.cpp
  models/domains.cpp models/mapped.cpp models/science.cpp models/sequences.cpp models/vision.cpp)
target_link_libraries(benchmark_workloads PUBLIC fusegrad::fusegrad)

fusegrad_add_kernels(benchmark_kernels SOURCES stub_model.cpp LIBRARIES benchmark_workloads)
add_executable(benchmark_steps steps.cpp)
target_link_libraries(benchmark_steps PRIVATE benchmark_kernels benchmark_workloads CLI11::CLI11)

add_executable(benchmark_cliffs EXCLUDE_FROM_ALL cliffs.cpp)
target_link_libraries(benchmark_cliffs PRIVATE fusegrad::fusegrad CLI11::CLI11)

add_executable(benchmark_scaling EXCLUDE_FROM_ALL scaling.cpp)
target_link_libraries(benchmark_scaling PRIVATE fusegrad::fusegrad)

# Statically if it can be, so that the program also runs on a machine without CLBlast.
find_path(CLBLAST_HEADERS clblast.h)
find_library(CLBLAST_LIBRARY NAMES libclblast.a clblast)
if(CLBLAST_HEADERS AND CLBLAST_LIBRARY)
  add_executable(benchmark_clblast EXCLUDE_FROM_ALL peers/clblast_peer.cpp)
  target_include_directories(benchmark_clblast SYSTEM PRIVATE ${CLBLAST_HEADERS})
  target_link_libraries(benchmark_clblast PRIVATE ${CLBLAST_LIBRARY} fusegrad::fusegrad)
endif()

if(TARGET fashion_kernels)
  add_executable(epoch_overhead epoch_overhead.cpp)
  target_link_libraries(epoch_overhead PRIVATE fashion_kernels)
endif()

if(TARGET fusegrad::mpi)
  add_executable(communication_share EXCLUDE_FROM_ALL communication_share.cpp)
  target_link_libraries(communication_share PRIVATE fusegrad::fusegrad fusegrad::mpi)
endif()
