add_executable(cnn main.cpp)
target_link_libraries(cnn PRIVATE example_common)
