if(NOT TARGET example_picture OR NOT nlohmann_json_FOUND)
  return()
endif()

add_library(resnet18_pictures STATIC EXCLUDE_FROM_ALL config.cpp preprocess.cpp)
target_link_libraries(resnet18_pictures PUBLIC example_picture PRIVATE nlohmann_json::nlohmann_json)

add_executable(resnet18 main.cpp)
target_link_libraries(resnet18 PRIVATE resnet18_pictures)
