add_executable(check_devices main.cpp)
target_link_libraries(check_devices PRIVATE fusegrad::fusegrad)
