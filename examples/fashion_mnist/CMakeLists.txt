find_package(ZLIB REQUIRED)

fusegrad_add_kernels(fashion_kernels SOURCES model.cpp)

add_executable(fashion_mnist main.cpp options.cpp)
target_link_libraries(fashion_mnist PRIVATE fashion_kernels CLI11::CLI11 ZLIB::ZLIB)
