add_executable(gpt main.cpp)
target_link_libraries(gpt PRIVATE example_common)
