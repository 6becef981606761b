target_sources(errors_test PRIVATE driver.cpp)
target_link_libraries(errors_test PRIVATE ${CMAKE_DL_LIBS})
