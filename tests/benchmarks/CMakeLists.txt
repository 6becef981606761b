find_package(CLI11 REQUIRED)

add_executable(benchmark_steps steps.cpp)
target_link_libraries(benchmark_steps PRIVATE fusegrad::fusegrad CLI11::CLI11)
