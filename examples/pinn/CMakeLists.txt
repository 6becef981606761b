if(TARGET example_picture)
  add_executable(pinn main.cpp)
  target_link_libraries(pinn PRIVATE example_picture)
endif()
