find_package(CLI11 REQUIRED)

option(FUSEGRAD_BENCHMARK_STUBS "Generate a stub for every workload, and not just for the first" OFF)
add_compile_definitions(BENCHMARK_STUB_FOR_ALL=$<BOOL:${FUSEGRAD_BENCHMARK_STUBS}>)

fusegrad_add_kernels(benchmark_kernels SOURCES stub_model.cpp)
add_executable(benchmark_steps steps.cpp)
target_link_libraries(benchmark_steps PRIVATE benchmark_kernels CLI11::CLI11)
