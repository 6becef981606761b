if(TARGET example_picture)
  add_executable(image_fit main.cpp)
  target_link_libraries(image_fit PRIVATE example_picture)
endif()
