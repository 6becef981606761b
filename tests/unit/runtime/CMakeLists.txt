add_executable(lifetime lifetime.cpp)
target_link_libraries(lifetime PRIVATE fusegrad::fusegrad)
add_test(NAME unit.runtime.static_made_late COMMAND lifetime)
add_test(NAME unit.runtime.static_made_early COMMAND lifetime early)

# The loader finds no driver in an empty folder.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/no_drivers)
add_test(NAME unit.runtime.no_device COMMAND lifetime)
set_tests_properties(unit.runtime.no_device PROPERTIES
  ENVIRONMENT "OCL_ICD_VENDORS=${CMAKE_CURRENT_BINARY_DIR}/no_drivers;OCL_ICD_FILENAMES="
  PASS_REGULAR_EXPRESSION "no OpenCL device.*apt-get install pocl-opencl-icd")

foreach(place IN ITEMS FIRST LAST)
  string(TOLOWER included_${place} name)
  add_executable(${name} include_order.cpp)
  target_compile_definitions(${name} PRIVATE FUSEGRAD_COMES_${place})
  target_link_libraries(${name} PRIVATE fusegrad::header_only fmt::fmt)
  add_test(NAME unit.runtime.${name} COMMAND ${name})
endforeach()
