# fusegrad_add_kernels(<target> SOURCES <file>... [PRECISION fp32|tf32|bf16] [LIBRARIES <library>...] [HEADER_ONLY]
#                      [DATA_PARALLEL])
#
# Makes a library <target>. Whatever links it can include "<target>.hpp", a stub whose class is <target> in CamelCase.
#
#   SOURCES        The model. One of the files defines `define_kernels`: see fusegrad/kernels.hpp.
#   PRECISION      That of matrix products, unless the model sets another.
#   LIBRARIES      What else the model's sources need.
#   HEADER_ONLY    Users of the stub link fusegrad::header_only instead of fusegrad::fusegrad.
#   DATA_PARALLEL  Adds the kernels with which several ranks train: see fusegrad/mpi.hpp.
#
# The stub, and its kernels as .cl files, go to ${CMAKE_CURRENT_BINARY_DIR}/<target>/.
function(fusegrad_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HEADER_ONLY;DATA_PARALLEL" "PRECISION" "SOURCES;LIBRARIES")
  if(NOT arg_SOURCES OR arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "usage: fusegrad_add_kernels(<target> SOURCES <file>... [PRECISION fp32|tf32|bf16] "
                        "[LIBRARIES <library>...] [HEADER_ONLY] [DATA_PARALLEL])")
  endif()
  if(NOT arg_PRECISION)
    set(arg_PRECISION fp32)
  endif()
  set(flags "")
  if(arg_DATA_PARALLEL)
    set(flags DATA_PARALLEL)
  endif()

  add_executable(${target}_generator EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${target}_generator PRIVATE fusegrad::generator_main ${arg_LIBRARIES})

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target})
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${folder}/${target}.hpp
    COMMAND ${target}_generator ${folder} ${target} ${arg_PRECISION} ${flags}
    DEPENDS ${target}_generator
    COMMENT "Generating the kernels of ${target}"
    VERBATIM)
  add_custom_target(${target}_stub DEPENDS ${folder}/${target}.hpp)

  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_stub)
  target_include_directories(${target} INTERFACE ${folder})
  target_link_libraries(${target} INTERFACE fusegrad::$<IF:$<BOOL:${arg_HEADER_ONLY}>,header_only,fusegrad>)
endfunction()
