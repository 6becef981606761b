add_executable(actor_critic main.cpp)
target_link_libraries(actor_critic PRIVATE example_common)
