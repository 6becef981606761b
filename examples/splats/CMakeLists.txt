if(TARGET example_picture)
  add_executable(splats main.cpp)
  target_link_libraries(splats PRIVATE example_picture)
endif()
