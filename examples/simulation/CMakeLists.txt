if(TARGET example_picture)
  add_executable(simulation main.cpp)
  target_link_libraries(simulation PRIVATE example_picture)
endif()
