add_executable(tabular main.cpp options.cpp problem.cpp)
target_link_libraries(tabular PRIVATE fusegrad::fusegrad CLI11::CLI11)
