target_compile_definitions(layers_test PRIVATE RECORDS="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.txt")

fusegrad_add_kernels(layer_kernels SOURCES stub_model.cpp)
target_link_libraries(layers_test PRIVATE layer_kernels)
