# A test for each branch of mistakes.cpp. Without a mistake the file must compile, which the object library shows.
add_library(no_mistake OBJECT mistakes.cpp)
target_link_libraries(no_mistake PRIVATE fusegrad::fusegrad)

set(source ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
set(includes $<TARGET_PROPERTY:no_mistake,INCLUDE_DIRECTORIES>)

# g++ takes a header's precompiled form from any folder that it searches first. That is most of each test's time.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fusegrad)
  add_custom_command(OUTPUT fusegrad/fusegrad.hpp.gch
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -w -DFUSEGRAD_COMPILED "-I$<JOIN:${includes},;-I>"
      ${fusegrad_headers}/fusegrad/fusegrad.hpp -o fusegrad/fusegrad.hpp.gch
    DEPENDS no_mistake $<TARGET_OBJECTS:no_mistake>
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(precompiled_interface ALL DEPENDS fusegrad/fusegrad.hpp.gch)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
file(STRINGS ${source} branches REGEX "^#(el)?if defined")
foreach(branch IN LISTS branches)
  string(REGEX MATCH "defined\\(([A-Z_]+)\\) +// (.+)" _ "${branch}")
  string(TOLOWER ${CMAKE_MATCH_1} name)
  add_test(NAME unit.must_fail.${name} COMMAND ${CMAKE_COMMAND}
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DSOURCE=${source} -DMISTAKE=${CMAKE_MATCH_1} "-DWORDS=${CMAKE_MATCH_2}"
    "-DINCLUDES=${CMAKE_CURRENT_BINARY_DIR};${includes}" -P ${CMAKE_CURRENT_SOURCE_DIR}/one_error.cmake)
endforeach()
