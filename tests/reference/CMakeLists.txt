target_compile_definitions(reference_test PRIVATE RECORDS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.txt")
