# Built only for projects that call fusegrad_add_kernels().
add_library(fusegrad_codegen STATIC EXCLUDE_FROM_ALL spelling.cpp stub_writer.cpp variants.cpp)
add_library(fusegrad::codegen ALIAS fusegrad_codegen)
target_include_directories(fusegrad_codegen PUBLIC .)
target_link_libraries(fusegrad_codegen PUBLIC fusegrad::fusegrad)

add_library(fusegrad_generator_main STATIC EXCLUDE_FROM_ALL main.cpp)
add_library(fusegrad::generator_main ALIAS fusegrad_generator_main)
target_link_libraries(fusegrad_generator_main PUBLIC fusegrad::codegen)

include(fusegrad_add_kernels.cmake)
