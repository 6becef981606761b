# fusegrad::onnx, where there is protozero. It holds the bodies of fusegrad/io/onnx.hpp for the compiled library, and is
# built only by a project that links it.
find_path(FUSEGRAD_PROTOZERO_HEADERS protozero/pbf_reader.hpp DOC "The folder above protozero's headers")
if(FUSEGRAD_PROTOZERO_HEADERS AND NOT TARGET fusegrad::onnx)
  file(CONFIGURE OUTPUT fusegrad/onnx.cpp CONTENT "#include <fusegrad/io/onnx-inl.hpp>\n")
  add_library(fusegrad_onnx STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/fusegrad/onnx.cpp)
  add_library(fusegrad::onnx ALIAS fusegrad_onnx)
  target_include_directories(fusegrad_onnx SYSTEM PRIVATE ${FUSEGRAD_PROTOZERO_HEADERS})
  target_link_libraries(fusegrad_onnx PUBLIC fusegrad::fusegrad)
  set_target_properties(fusegrad_onnx PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

# For fusegrad_add_kernels(<target> ONNX <file>): writes the model's source, and adds it to the caller's arguments.
function(_fusegrad_add_onnx_model target model)
  if(arg_SOURCES)
    message(FATAL_ERROR "fusegrad_add_kernels(${target}) takes SOURCES or ONNX, but not both. A source can load the "
                        "file with read_onnx, if LIBRARIES has fusegrad::onnx.")
  endif()
  if(NOT TARGET fusegrad::onnx AND NOT CMAKE_CROSSCOMPILING)
    message(FATAL_ERROR "fusegrad_add_kernels(${target} ONNX ...) needs protozero: on Debian, libprotozero-dev.")
  endif()
  cmake_path(ABSOLUTE_PATH model NORMALIZE)
  if(NOT EXISTS "${model}" OR IS_DIRECTORY "${model}")
    message(FATAL_ERROR "fusegrad_add_kernels(${target}): there is no file ${model}")
  endif()

  # The source changes with the file and with its external weights, so that the stub is generated again.
  set(version "")
  foreach(suffix IN ITEMS "" .data _data)
    if(EXISTS "${model}${suffix}")
      set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${model}${suffix}")
      file(SHA1 "${model}${suffix}" hash)
      string(APPEND version " ${hash}")
    endif()
  endforeach()
  file(TIMESTAMP "${model}" time "%s" UTC)

  # Each byte of the path is an escape, so that none can be read as code.
  string(HEX "${model}" path)
  string(REGEX REPLACE ".." "\\\\x\\0" path "${path}")
  # A generator for another machine than the project's links none of the project's libraries.
  set(header onnx-inl.hpp)
  if(NOT CMAKE_CROSSCOMPILING)
    set(header onnx.hpp)
    set(arg_LIBRARIES ${arg_LIBRARIES} fusegrad::onnx PARENT_SCOPE)
  endif()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${target}_model.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
// Written by fusegrad_add_kernels() for the model of @time@@version@.
#include <fusegrad/io/@header@>
#include <fusegrad/kernels.hpp>

void define_kernels(fusegrad::Kernels& kernels) {
  const fusegrad::AnyOnnxModel model = fusegrad::read_onnx(u8"@path@");  // NOLINT(modernize-raw-string-literal)
  kernels.add_model(model);
  kernels.add("predict", fusegrad::evaluating(model).graph());
}
]])
  set(arg_SOURCES ${source} PARENT_SCOPE)
  set(arg_C_HEADER ON PARENT_SCOPE)
endfunction()
