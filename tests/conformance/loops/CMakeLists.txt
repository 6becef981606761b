target_include_directories(loops_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(loops_test PRIVATE RECORDED="${CMAKE_CURRENT_SOURCE_DIR}/simulation.npy")
