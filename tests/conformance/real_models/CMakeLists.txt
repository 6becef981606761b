if(NOT TARGET gpt2 OR NOT TARGET resnet18 OR NOT TARGET fusegrad::onnx)
  return()
endif()

# What needs no download. The file's name keeps it out of the suites that are built without the examples.
add_executable(real_models_test offline.cpp)
target_link_libraries(real_models_test PRIVATE test_main gpt2_model resnet18_pictures nlohmann_json::nlohmann_json)
add_test(NAME conformance.real_models COMMAND real_models_test)

add_test(NAME conformance.real_models.without_weights COMMAND resnet18 nowhere picture.png)
set_tests_properties(conformance.real_models.without_weights PROPERTIES PASS_REGULAR_EXPRESSION "nowhere/config.json cannot be opened")

# For run.sh.
add_executable(real_model_results EXCLUDE_FROM_ALL results.cpp)
target_link_libraries(real_model_results PRIVATE gpt2_model resnet18_pictures fusegrad::onnx)
