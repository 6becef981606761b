# Header-only, but for the tests: they have the compiled library at hand, which saves them a minute.
add_executable(xor main.cpp)
target_link_libraries(xor PRIVATE fusegrad::$<IF:$<BOOL:${FUSEGRAD_BUILD_TESTS}>,fusegrad,header_only>)
