find_package(ZLIB REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
target_link_libraries(io_test PRIVATE ZLIB::ZLIB)
