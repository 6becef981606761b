if(NOT TARGET fusegrad::onnx)
  message(WARNING "Without protozero (libprotozero-dev), the example onnx is left out.")
  return()
endif()

add_executable(onnx main.cpp)
target_link_libraries(onnx PRIVATE fusegrad::onnx CLI11::CLI11)
