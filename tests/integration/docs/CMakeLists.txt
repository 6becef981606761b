# The C++ in the manual is compiled, and its whole programs are run.
find_package(Python3 REQUIRED)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
if(NOT TARGET fusegrad::mpi)
  list(FILTER pages EXCLUDE REGEX distributed.md)
endif()
set(out ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(OUTPUT extracted
  BYPRODUCTS pages.cpp tutorial.cpp train.cpp model.cpp main.cpp
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/extract.py ${out} ${pages}
  COMMAND ${CMAKE_COMMAND} -E touch extracted
  DEPENDS extract.py ${pages})
add_custom_target(manual_sources DEPENDS extracted)
add_compile_options(-Wno-unused -Wno-unused-parameter -Wno-unused-result)

add_library(manual OBJECT ${out}/pages.cpp ${out}/train.cpp)
target_include_directories(manual PRIVATE . ${PROJECT_SOURCE_DIR}/codegen)
target_link_libraries(manual PRIVATE fusegrad::fusegrad $<TARGET_NAME_IF_EXISTS:fusegrad::mpi>)

add_executable(tutorial ${out}/tutorial.cpp)
target_link_libraries(tutorial PRIVATE fusegrad::fusegrad)
add_test(NAME integration.docs.tutorial COMMAND tutorial)
set_tests_properties(integration.docs.tutorial PROPERTIES PASS_REGULAR_EXPRESSION "^.2, 4, 6.\n.*\n.1, 0.\n$")

fusegrad_add_kernels(line_kernels SOURCES ${out}/model.cpp)
add_executable(line_app ${out}/main.cpp)
target_link_libraries(line_app PRIVATE line_kernels)
add_test(NAME integration.docs.build_time COMMAND line_app)
set_tests_properties(integration.docs.build_time PROPERTIES PASS_REGULAR_EXPRESSION "^21 2\n$")

add_test(NAME integration.docs.chart COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/tests/benchmarks/chart.py --check)

foreach(target IN ITEMS manual tutorial line_kernels_generator line_app)
  add_dependencies(${target} manual_sources)
endforeach()
