find_package(ICU QUIET COMPONENTS uc i18n)
if(NOT ICU_FOUND OR NOT TARGET nlohmann_json::nlohmann_json)
  message(WARNING "Without ICU (libicu-dev) and nlohmann-json, the gpt2 example is left out.")
  return()
endif()

add_library(gpt2_model STATIC EXCLUDE_FROM_ALL model.cpp tokenizer.cpp)
target_link_libraries(gpt2_model PUBLIC example_common PRIVATE ICU::uc ICU::i18n nlohmann_json::nlohmann_json)

add_executable(gpt2 main.cpp)
target_link_libraries(gpt2 PRIVATE gpt2_model)
