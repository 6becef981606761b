if(TARGET example_picture)
  add_executable(ray_march main.cpp renderer.cpp)
  target_link_libraries(ray_march PRIVATE example_picture)
endif()
