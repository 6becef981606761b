if(NOT TARGET fusegrad::onnx)
  message(FATAL_ERROR "The tests need protozero: on Debian, libprotozero-dev.")
endif()
target_include_directories(onnx_test SYSTEM PRIVATE ${FUSEGRAD_PROTOZERO_HEADERS})
target_link_libraries(onnx_test PRIVATE fusegrad::onnx)

# policy.onnx is what `compare.py --only policy --keep FOLDER` exports with the TorchScript exporter at opset 11.
fusegrad_add_kernels(policy ONNX policy.onnx)
add_executable(onnx_stub stub.cpp)
target_link_libraries(onnx_stub PRIVATE test_main policy policy_c fusegrad::onnx)
target_compile_definitions(onnx_stub PRIVATE POLICY="${CMAKE_CURRENT_SOURCE_DIR}/policy.onnx")
add_test(NAME conformance.onnx.stub COMMAND onnx_stub)
set_tests_properties(conformance.onnx.stub PROPERTIES ENVIRONMENT ${unoptimized})

if(TARGET onnx)
  find_package(Python3 REQUIRED)
  add_test(NAME conformance.onnx.example
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/example.py $<TARGET_FILE:onnx>)
  set_tests_properties(conformance.onnx.example PROPERTIES ENVIRONMENT ${unoptimized})
endif()

# For run.sh.
add_executable(onnx_results EXCLUDE_FROM_ALL results.cpp)
target_link_libraries(onnx_results PRIVATE fusegrad::onnx)
add_executable(onnx_speed EXCLUDE_FROM_ALL speed.cpp)
target_include_directories(onnx_speed PRIVATE ${PROJECT_SOURCE_DIR}/examples ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(onnx_speed PRIVATE fusegrad::onnx)
