# The generators of a project that is cross-compiled, built for the machine that builds it. fusegrad_add_kernels()
# configures this, and writes a file into `stubs` for each of its calls.
cmake_minimum_required(VERSION 3.22)
project(fusegrad_host LANGUAGES CXX)

# Through a link, since the headers may lie among those of the other machine's system.
set(fusegrad_headers ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${fusegrad_headers})
file(CREATE_LINK ${FUSEGRAD_HEADERS}/fusegrad ${fusegrad_headers}/fusegrad SYMBOLIC)
include(../libraries.cmake)
include(../fusegrad_add_kernels.cmake)

foreach(stub IN LISTS FUSEGRAD_STUBS)
  include(${PROJECT_BINARY_DIR}/stubs/${stub}.cmake)
endforeach()
