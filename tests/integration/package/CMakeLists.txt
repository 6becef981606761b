# run.sh builds the consumer in each way that there is. Here it is only kept compiling.
fusegrad_add_kernels(line SOURCES consumer/model.cpp)
target_compile_definitions(line_generator PRIVATE RATE=0.1)
add_library(consumer OBJECT consumer/deployed.cpp consumer/derivative.cpp consumer/echo.cpp)
target_link_libraries(consumer PRIVATE line)
if(TARGET fusegrad::mpi)
  target_sources(consumer PRIVATE consumer/ranks.cpp)
  target_link_libraries(consumer PRIVATE fusegrad::mpi)
endif()
