find_package(CLI11 REQUIRED)
include(common/common.cmake)

# Each folder is an example, and makes a program of its name.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH example)
  add_subdirectory(${example})
endforeach()
