find_package(ZLIB REQUIRED)
target_link_libraries(io_test PRIVATE ZLIB::ZLIB)
