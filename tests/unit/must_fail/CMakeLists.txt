# A test for each branch of mistakes.cpp. Without a mistake the file must compile, which the object library shows.
add_library(no_mistake OBJECT mistakes.cpp)
target_link_libraries(no_mistake PRIVATE fusegrad::fusegrad)

set(source ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
file(STRINGS ${source} branches REGEX "^#(el)?if defined")
foreach(branch IN LISTS branches)
  string(REGEX MATCH "defined\\(([A-Z_]+)\\) +// (.+)" _ "${branch}")
  string(TOLOWER ${CMAKE_MATCH_1} name)
  add_test(NAME unit.must_fail.${name} COMMAND ${CMAKE_COMMAND}
    -DCOMPILER=${CMAKE_CXX_COMPILER} -DSOURCE=${source} -DMISTAKE=${CMAKE_MATCH_1} "-DWORDS=${CMAKE_MATCH_2}"
    "-DINCLUDES=$<TARGET_PROPERTY:no_mistake,INCLUDE_DIRECTORIES>" -P ${CMAKE_CURRENT_SOURCE_DIR}/one_error.cmake)
endforeach()
