if(NOT FUSEGRAD_BUILD_EXAMPLES)
  return()
endif()

add_test(NAME integration.examples.fashion_mnist COMMAND fashion_mnist)
set_tests_properties(integration.examples.fashion_mnist PROPERTIES
  PASS_REGULAR_EXPRESSION "^device: .*epoch 10/10 .*\ntest accuracy: (8[7-9]|9[0-9])\\.[0-9]%\n$" PROCESSORS 2)

add_test(NAME integration.examples.fashion_mnist_without_data COMMAND fashion_mnist --data nowhere)
set_tests_properties(integration.examples.fashion_mnist_without_data PROPERTIES
  PASS_REGULAR_EXPRESSION "nowhere/train-images-idx3-ubyte.gz\": No such file")

add_test(NAME integration.examples.xor COMMAND xor)
set_tests_properties(integration.examples.xor PROPERTIES
  PASS_REGULAR_EXPRESSION "^0 xor 0 = 0\n0 xor 1 = 1\n1 xor 0 = 1\n1 xor 1 = 0\nloss: [0-9.]+e-")

add_test(NAME integration.examples.check_devices COMMAND check_devices dense)
set_tests_properties(integration.examples.check_devices PROPERTIES
  PASS_REGULAR_EXPRESSION "dense \\(gpu kernels\\): agrees.*\nall devices agree with the host\n$")

add_test(NAME integration.examples.c_interface COMMAND c_interface)
set_tests_properties(integration.examples.c_interface PROPERTIES PASS_REGULAR_EXPRESSION "^sin.1. = 0.84\n$" FIXTURES_SETUP wave)
add_test(NAME integration.examples.ctypes COMMAND
  python3 ${PROJECT_SOURCE_DIR}/examples/c_interface/predict.py $<TARGET_FILE:wave_c> wave.safetensors 0.5 2)
set_tests_properties(integration.examples.ctypes PROPERTIES PASS_REGULAR_EXPRESSION "^sin.0.5. = 0.48\nsin.2. = 0.91\n$"
  FIXTURES_REQUIRED wave)

# A made-up table with semicolons, decimal commas, text, and gaps in the weights.
set(fruit ${CMAKE_CURRENT_SOURCE_DIR}/fruit.csv)
add_test(NAME integration.examples.tabular COMMAND tabular ${fruit} --target kind --steps 400)
set_tests_properties(integration.examples.tabular PROPERTIES PASS_REGULAR_EXPRESSION
  "too rare to learn from in .order.*60 rows, 6 features, 3 classes.*majority vote.*\nvalidation accuracy: (9[0-9]|100)\\.[0-9]%\n$")

add_test(NAME integration.examples.tabular_with_a_gap COMMAND tabular ${fruit} --target weight)
set_tests_properties(integration.examples.tabular_with_a_gap PROPERTIES PASS_REGULAR_EXPRESSION "line 7 has no .weight")

add_test(NAME integration.examples.actor_critic COMMAND actor_critic)
set_tests_properties(integration.examples.actor_critic PROPERTIES
  PASS_REGULAR_EXPRESSION "\nmean return: -(1?[0-9]?[0-9]|2[0-4][0-9]|250)\n$")

add_test(NAME integration.examples.policy_search COMMAND policy_search)
set_tests_properties(integration.examples.policy_search PROPERTIES
  PASS_REGULAR_EXPRESSION "\nupright at the end: (9[0-9]|100)% of the episodes\n$")

# learns(EXAMPLE PATTERN ARGUMENT...): a tiny run. Its time goes into building kernels, so PoCL need not optimize them.
function(learns example pattern)
  add_test(NAME integration.examples.${example} COMMAND ${example} ${ARGN})
  set_tests_properties(integration.examples.${example} PROPERTIES PASS_REGULAR_EXPRESSION "^device: .*${pattern}\n$"
    ENVIRONMENT ${unoptimized})
endfunction()

learns(cnn "test accuracy: [4-9][0-9]\\.[0-9]%" --rows 128 --epochs 2 --batch 8)
learns(pinn "relative L2 error: [12]?[0-9]\\.[0-9][0-9]%" --steps 2000 --interior 32 --boundary 16)
learns(mesh "took 0 more builds\nrelative L2 error on 10,000 nodes: 1?[0-9]\\.[0-9][0-9]%" --steps 100)
learns(simulation "relative L2 error: [0-9]\\.[0-9][0-9]%" --iterations 20)

string(REPEAT "fusegrad " 115 text)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/words.txt "${text}")
learns(gpt "\nfusegrad fusegrad" words.txt --blocks 1 --epochs 1 --batch 1 --prompt f --length 16 --temperature 0.1)

string(REPEAT "!!~~!!a0A" 100 pixels)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/stripes.ppm "P6 20 15 255\n${pixels}")
learns(image_fit "PSNR: ([3-9][0-9]\\.[0-9]|inf) dB" stripes.ppm --epochs 30 --batch 50)
learns(splats "PSNR: (2[5-9]|[3-9][0-9])\\.[0-9] dB" stripes.ppm --splats 150 --steps 200)
learns(nerf "PSNR: (1[3-9]|[2-9][0-9])\\.[0-9] dB" --size 8 --views 32 --epochs 2 --batch 16)
learns(ray_march "agree in (99|100)\\.[0-9]+% of their values" --steps 60 --batch 64 --size 16 --frames 1)
learns(amp "[1-9][0-9]* times as fast as real time.*error-to-signal ratio: [0-9]\\.[0-9][0-9]%" --seconds 1 --epochs 10 --batch 2)
