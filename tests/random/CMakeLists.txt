find_package(CLI11 REQUIRED)

add_executable(random_graphs main.cpp)
target_link_libraries(random_graphs PRIVATE fusegrad::fusegrad CLI11::CLI11)

add_test(NAME random.slice COMMAND random_graphs 0 16 --unfused-every 4)
