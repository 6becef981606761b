target_compile_definitions(composites_test PRIVATE RECORDS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.txt")
