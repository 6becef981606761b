find_package(CLI11 REQUIRED)

fusegrad_add_kernels(benchmark_kernels SOURCES stub_model.cpp)
add_executable(benchmark_steps steps.cpp)
target_link_libraries(benchmark_steps PRIVATE benchmark_kernels CLI11::CLI11)
