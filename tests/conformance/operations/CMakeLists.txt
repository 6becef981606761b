target_compile_definitions(operations_test PRIVATE RECORDS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.txt")
