# ../run.sh links it with libFuzzer. Here it is only kept compiling.
find_package(ZLIB REQUIRED)
add_library(fuzzed_readers OBJECT readers.cpp)
target_link_libraries(fuzzed_readers PRIVATE fusegrad::fusegrad ZLIB::ZLIB)
