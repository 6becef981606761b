add_executable(check_devices main.cpp speed.cpp)
target_link_libraries(check_devices PRIVATE fusegrad::fusegrad)
