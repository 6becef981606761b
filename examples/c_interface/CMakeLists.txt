enable_language(C)

fusegrad_add_kernels(wave SOURCES model.cpp C_HEADER)

add_executable(c_interface main.c)
target_link_libraries(c_interface PRIVATE wave_c $<$<BOOL:${UNIX}>:m>)
