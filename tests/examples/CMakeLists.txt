if(NOT FUSEGRAD_BUILD_EXAMPLES)
  return()
endif()

add_test(NAME examples.fashion_mnist COMMAND fashion_mnist)
set_tests_properties(examples.fashion_mnist PROPERTIES
  PASS_REGULAR_EXPRESSION "^device: .*epoch 10/10 .*\ntest accuracy: (8[7-9]|9[0-9])\\.[0-9]%\n$" PROCESSORS 2)

add_test(NAME examples.fashion_mnist_without_data COMMAND fashion_mnist --data nowhere)
set_tests_properties(examples.fashion_mnist_without_data PROPERTIES
  PASS_REGULAR_EXPRESSION "nowhere/train-images-idx3-ubyte.gz\": No such file")

# A measurement, not a test.
add_executable(epoch_overhead epoch_overhead.cpp)
target_link_libraries(epoch_overhead PRIVATE fashion_kernels)
