# The library's targets, made from the headers in the folder `fusegrad_headers`. Each is built only if something needs it.

find_package(Boost 1.74 REQUIRED CONFIG)
find_package(fmt 8 REQUIRED)
find_package(OpenCL REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB)
find_package(nlohmann_json 3.10 QUIET)

add_library(fusegrad_header_only INTERFACE)
add_library(fusegrad::header_only ALIAS fusegrad_header_only)
target_compile_features(fusegrad_header_only INTERFACE cxx_std_20)
target_compile_options(fusegrad_header_only INTERFACE "$<$<COMPILE_LANG_AND_ID:CXX,MSVC>:/utf-8;/bigobj>"
  $<$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,$<PLATFORM_ID:Windows>>:-Wa,-mbig-obj>)
target_include_directories(fusegrad_header_only INTERFACE $<BUILD_INTERFACE:${fusegrad_headers}>)
target_link_libraries(fusegrad_header_only INTERFACE Boost::headers OpenCL::OpenCL Threads::Threads)
# Only fmt's headers: whether its library is linked is the application's choice.
get_target_property(fmt_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(fusegrad_header_only SYSTEM INTERFACE "$<BUILD_INTERFACE:${fmt_headers}>")
set_property(GLOBAL PROPERTY FUSEGRAD_HEADERS ${fusegrad_headers})

add_library(fusegrad STATIC EXCLUDE_FROM_ALL)
add_library(fusegrad::fusegrad ALIAS fusegrad)
target_compile_definitions(fusegrad PUBLIC FUSEGRAD_COMPILED)
target_link_libraries(fusegrad PUBLIC fusegrad_header_only)
set_target_properties(fusegrad PROPERTIES POSITION_INDEPENDENT_CODE ON)
# So that a linker can drop what a program does not call, and position independence does not hinder inlining.
target_compile_options(fusegrad PRIVATE
  $<$<CXX_COMPILER_ID:GNU,Clang>:-ffunction-sections -fdata-sections -fno-semantic-interposition>)

# Makes a translation unit of the -inl.hpp files that match the pattern, and takes them off the list.
function(_fusegrad_add_unit name pattern wanted)
  set(own ${bodies})
  list(FILTER own INCLUDE REGEX ${pattern})
  list(FILTER bodies EXCLUDE REGEX ${pattern})
  set(bodies ${bodies} PARENT_SCOPE)
  if(own AND wanted)
    list(TRANSFORM own REPLACE "(.+)" "#include <\\1>\n")
    string(JOIN "" text ${own})
    file(CONFIGURE OUTPUT fusegrad/${name}.cpp CONTENT "${text}")
    target_sources(fusegrad PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/fusegrad/${name}.cpp)
  endif()
endfunction()

# There are few units, since each compiles the same standard templates again. A stub's program links only `runtime` of
# the large ones, and one that reads no data or safetensors files links neither zlib nor the JSON parser.
file(GLOB_RECURSE bodies CONFIGURE_DEPENDS RELATIVE ${fusegrad_headers} ${fusegrad_headers}/fusegrad/*-inl.hpp)
list(FILTER bodies EXCLUDE REGEX "/onnx-inl")  # a library of its own: see onnx.cmake
if(NOT ZLIB_FOUND)
  list(FILTER bodies EXCLUDE REGEX "/(idx|npz)-inl")
endif()
_fusegrad_add_unit(compiler "^fusegrad/compiler/" ON)
_fusegrad_add_unit(targets "/generate-inl" ON)
_fusegrad_add_unit(data_files "/(csv|idx|npz)-inl" ON)
_fusegrad_add_unit(safetensors "/(safetensors|checkpoint|weights|c_interface)-inl" "${nlohmann_json_FOUND}")
_fusegrad_add_unit(runtime "^fusegrad/(core|io|plan|runtime|train)/" ON)
_fusegrad_add_unit(language "." ON)
if(fmt_VERSION MATCHES "^(9|10|11[.]2|12)[.]")  # see core/format-inl.hpp
  target_compile_definitions(fusegrad PUBLIC $<BUILD_INTERFACE:FUSEGRAD_COMPILES_FMT>)
endif()
if(ZLIB_FOUND)
  target_link_libraries(fusegrad PRIVATE ZLIB::ZLIB)
  target_compile_definitions(fusegrad PRIVATE FUSEGRAD_WITH_ZLIB)
endif()
if(nlohmann_json_FOUND)
  target_link_libraries(fusegrad PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
endif()

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH codegen)
file(GLOB writers CONFIGURE_DEPENDS ${codegen}/*.cpp)
list(REMOVE_ITEM writers ${codegen}/main.cpp)
add_library(fusegrad_codegen STATIC EXCLUDE_FROM_ALL ${writers})
add_library(fusegrad::codegen ALIAS fusegrad_codegen)
target_include_directories(fusegrad_codegen PUBLIC $<BUILD_INTERFACE:${codegen}>)
target_link_libraries(fusegrad_codegen PUBLIC fusegrad::fusegrad)
set_target_properties(fusegrad_codegen PROPERTIES UNITY_BUILD ON)

add_library(fusegrad_generator_main STATIC EXCLUDE_FROM_ALL ${codegen}/main.cpp)
add_library(fusegrad::generator_main ALIAS fusegrad_generator_main)
target_link_libraries(fusegrad_generator_main PUBLIC fusegrad::codegen)

include(${CMAKE_CURRENT_LIST_DIR}/mpi.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/onnx.cmake)
