# The model reads one number from a header in the build folder, which build_test.sh changes.
set(factor ${CMAKE_CURRENT_BINARY_DIR}/include/factor.hpp)
file(CONFIGURE OUTPUT ${factor} CONTENT "inline constexpr float factor = 2;\n")

fusegrad_add_kernels(sample_kernels SOURCES model.cpp C_HEADER)
target_include_directories(sample_kernels_generator PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(codegen_test PRIVATE sample_kernels sample_kernels_c fusegrad::codegen)

add_executable(stub_only stub_only.cpp)
target_link_libraries(stub_only PRIVATE sample_kernels)

add_test(NAME integration.codegen.build COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build_test.sh
  ${CMAKE_COMMAND} ${CMAKE_BINARY_DIR} ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR}/include)
set_tests_properties(integration.codegen.build PROPERTIES RUN_SERIAL ON)
