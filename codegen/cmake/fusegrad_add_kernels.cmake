# fusegrad_add_kernels(<target> SOURCES <file>... | ONNX <file> [PRECISION fp32|tf32|bf16] [LIBRARIES <library>...]
#                      [DEPENDS <file>...] [HEADER_ONLY] [DATA_PARALLEL] [C_HEADER] [CPP_HEADER])
#
# Makes a library <target>. Whatever links it can include "<target>.hpp", a stub whose class is <target> in CamelCase.
#
#   SOURCES        The model. One of the files defines `define_kernels`: see fusegrad/kernels.hpp.
#   ONNX           A file that is the model, in place of SOURCES. The stub has `predict`, and comes with its C header.
#   PRECISION      The precision of matmuls, unless the model sets another.
#   LIBRARIES      What else the model's sources need.
#   DEPENDS        Files that `define_kernels` reads, such as weights. A change to one generates everything again.
#   HEADER_ONLY    Users of the stub link fusegrad::header_only instead of fusegrad::fusegrad.
#   DATA_PARALLEL  Adds the kernels with which several ranks train: see fusegrad/mpi.hpp.
#   C_HEADER       Also makes a shared library <target>_c, whose header "<target>.h" is for C.
#   CPP_HEADER     Also makes a library <target>_cpp, whose header "<target>_cpp.hpp" is the model in plain C++.
#
# The stub, and its kernels as .cl files, go to ${CMAKE_CURRENT_BINARY_DIR}/<target>/.
function(fusegrad_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HEADER_ONLY;DATA_PARALLEL;C_HEADER;CPP_HEADER" "PRECISION;ONNX"
    "SOURCES;LIBRARIES;DEPENDS")
  if(arg_ONNX)
    _fusegrad_add_onnx_model(${target} ${arg_ONNX})
  endif()
  if(NOT arg_SOURCES OR arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "usage: fusegrad_add_kernels(<target> SOURCES <file>... | ONNX <file> [PRECISION fp32|tf32|bf16] "
                        "[LIBRARIES <library>...] [DEPENDS <file>...] [HEADER_ONLY] [DATA_PARALLEL] [C_HEADER] "
                        "[CPP_HEADER])")
  endif()
  if(NOT arg_PRECISION)
    set(arg_PRECISION fp32)
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target})
  file(MAKE_DIRECTORY ${folder})
  set(arguments ${folder} ${target} ${arg_PRECISION})
  set(outputs ${folder}/${target}.hpp)
  if(arg_DATA_PARALLEL)
    list(APPEND arguments DATA_PARALLEL)
  endif()
  if(arg_C_HEADER)
    list(APPEND arguments C_HEADER)
    list(APPEND outputs ${folder}/${target}.h ${folder}/${target}_c.cpp)
  endif()
  if(arg_CPP_HEADER)
    list(APPEND arguments CPP_HEADER)
    list(APPEND outputs ${folder}/${target}_cpp.hpp)
  endif()
  set(inputs "")
  foreach(input IN LISTS arg_DEPENDS)
    cmake_path(ABSOLUTE_PATH input)
    list(APPEND inputs ${input})
  endforeach()
  if(CMAKE_CROSSCOMPILING)
    _fusegrad_generate_on_host(${target} "${arg_SOURCES}" "${arg_LIBRARIES}" "${arguments}" "${outputs}" "${inputs}")
  else()
    _fusegrad_generate(${target} "${arg_SOURCES}" "${arg_LIBRARIES}" "${arguments}" "${outputs}" "${inputs}")
  endif()
  set_property(GLOBAL APPEND PROPERTY FUSEGRAD_STUBS ${target})

  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_stub)
  target_include_directories(${target} INTERFACE ${folder})
  target_link_libraries(${target} INTERFACE fusegrad::$<IF:$<BOOL:${arg_HEADER_ONLY}>,header_only,fusegrad>)

  if(arg_CPP_HEADER)
    add_library(${target}_cpp INTERFACE)
    add_dependencies(${target}_cpp ${target}_stub)
    target_include_directories(${target}_cpp INTERFACE ${folder})
    target_compile_features(${target}_cpp INTERFACE cxx_std_20)
  endif()

  if(arg_C_HEADER)
    add_library(${target}_c SHARED ${folder}/${target}_c.cpp)
    target_include_directories(${target}_c INTERFACE ${folder})
    target_link_libraries(${target}_c PRIVATE ${target})
    # It exports the header's functions alone, so that several such libraries can share a process.
    set_target_properties(${target}_c PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
    target_link_options(${target}_c PRIVATE "$<$<PLATFORM_ID:Linux,Android>:LINKER:--exclude-libs=ALL,--gc-sections>")
  endif()
endfunction()

# Both of these make the targets <target>_generator and <target>_stub.
function(_fusegrad_generate target sources libraries arguments outputs inputs)
  add_executable(${target}_generator EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${target}_generator PRIVATE fusegrad::generator_main ${libraries})
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND ${target}_generator ${arguments}
    DEPENDS ${target}_generator ${inputs}
    COMMENT "Generating the kernels of ${target}"
    VERBATIM)
  add_custom_target(${target}_stub DEPENDS ${outputs})
endfunction()

# Here <target>_generator is never built. It gathers the folders and definitions for the one that the host builds.
function(_fusegrad_generate_on_host target sources libraries arguments outputs inputs)
  set(FUSEGRAD_HOST_OPTIONS "" CACHE STRING "Options for the CMake that builds generators when cross-compiling")
  set(generator ${target}_generator)
  add_library(${generator} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${generator} PRIVATE ${libraries})

  set(paths "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    list(APPEND paths ${source})
  endforeach()
  set(host ${CMAKE_BINARY_DIR}/fusegrad_host)
  file(GENERATE OUTPUT ${host}/stubs/${target}.cmake CONTENT "
_fusegrad_generate(${target} [==[${paths}]==] \"\" [==[${arguments}]==] [==[${outputs}]==] [==[${inputs}]==])
target_include_directories(${generator} PRIVATE [==[$<TARGET_PROPERTY:${generator},INCLUDE_DIRECTORIES>]==])
target_compile_definitions(${generator} PRIVATE [==[$<TARGET_PROPERTY:${generator},COMPILE_DEFINITIONS>]==])
")

  # All stubs share one build, so they take turns. The environment's compiler and flags are for the other machine.
  get_property(earlier GLOBAL PROPERTY FUSEGRAD_STUBS)
  get_property(headers GLOBAL PROPERTY FUSEGRAD_HEADERS)
  list(TRANSFORM earlier APPEND _stub OUTPUT_VARIABLE turns)
  string(JOIN $<SEMICOLON> stubs ${earlier} ${target})
  add_custom_target(${target}_stub
    COMMAND ${CMAKE_COMMAND} -E env --unset=CXX --unset=CXXFLAGS --unset=LDFLAGS --unset=CMAKE_TOOLCHAIN_FILE
      ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/host -B ${host} -G ${CMAKE_GENERATOR} --log-level=WARNING
      -DFUSEGRAD_HEADERS=${headers} -DFUSEGRAD_STUBS=${stubs} ${FUSEGRAD_HOST_OPTIONS}
    COMMAND ${CMAKE_COMMAND} --build ${host} --target ${target}_stub
    BYPRODUCTS ${outputs}
    COMMENT "Generating the kernels of ${target} on this machine"
    VERBATIM)
  if(turns)
    add_dependencies(${target}_stub ${turns})
  endif()
endfunction()
