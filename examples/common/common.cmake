# What several examples share. This is no CMakeLists.txt, since the folder is no example.

add_library(example_common STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/command_line.cpp)
target_include_directories(example_common PUBLIC ${CMAKE_CURRENT_LIST_DIR}/..)
target_link_libraries(example_common PUBLIC fusegrad::fusegrad PRIVATE CLI11::CLI11)

find_path(STB_HEADERS stb_image.h PATH_SUFFIXES stb)
find_library(STB_LIBRARY NAMES libstb.a stb)
if(STB_HEADERS AND STB_LIBRARY)
  add_library(example_picture STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/picture.cpp)
  target_include_directories(example_picture SYSTEM PRIVATE ${STB_HEADERS})
  target_link_libraries(example_picture PUBLIC example_common PRIVATE ${STB_LIBRARY})
else()
  message(WARNING "Without stb (libstb-dev), the examples that read or draw pictures are left out.")
endif()
