find_package(doctest REQUIRED)

add_library(test_main OBJECT main.cpp)
target_include_directories(test_main PUBLIC .)
target_link_libraries(test_main PUBLIC doctest::doctest fusegrad::fusegrad)

# Each folder's *_test.cpp files make one program.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH area)
  if(NOT TARGET ${area}_test)
    add_executable(${area}_test)
    target_link_libraries(${area}_test PRIVATE test_main)
    add_test(NAME ${area} COMMAND ${area}_test)
  endif()
  target_sources(${area}_test PRIVATE ${source})
endforeach()
