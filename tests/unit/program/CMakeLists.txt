# The core interface, in the header-only form.
add_executable(first_steps first_steps.cpp)
target_link_libraries(first_steps PRIVATE fusegrad::header_only)
add_test(NAME unit.program.first_steps COMMAND first_steps)
