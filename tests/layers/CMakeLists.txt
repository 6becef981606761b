target_compile_definitions(layers_test PRIVATE RECORDS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.txt")
