fusegrad_add_kernels(agent SOURCES model.cpp DEPENDS bias.txt CPP_HEADER)
target_compile_definitions(agent_generator PRIVATE BIAS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/bias.txt")
target_link_libraries(real_time_test PRIVATE agent agent_cpp fusegrad::codegen)

# None of these links anything. The script compiles them again, in several ways.
add_library(all_members OBJECT all_members.cpp)
target_link_libraries(all_members PRIVATE agent_cpp)
add_executable(header_checksum checksum.cpp)
target_link_libraries(header_checksum PRIVATE agent_cpp)
add_executable(small_policy ${PROJECT_SOURCE_DIR}/tests/benchmarks/real_time/small.cpp)
target_link_libraries(small_policy PRIVATE controller_cpp)

add_test(NAME integration.real_time.build COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build_test.sh ${CMAKE_CXX_COMPILER}
  ${CMAKE_CURRENT_BINARY_DIR}/agent ${PROJECT_BINARY_DIR}/tests/benchmarks/real_time/controller $<TARGET_FILE:small_policy>
  $<TARGET_FILE:header_checksum>)
