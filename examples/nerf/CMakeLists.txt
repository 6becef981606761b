if(TARGET example_picture)
  add_executable(nerf main.cpp)
  target_link_libraries(nerf PRIVATE example_picture)
endif()
