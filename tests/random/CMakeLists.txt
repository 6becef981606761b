find_package(CLI11 REQUIRED)

add_executable(random_graphs main.cpp)
target_link_libraries(random_graphs PRIVATE fusegrad::fusegrad CLI11::CLI11)

add_test(NAME random.cpu COMMAND random_graphs 0 16 --target cpu --unfused-every 4 --trials 0)
add_test(NAME random.gpu COMMAND random_graphs 0 16 --target gpu --unfused-every 0 --trials 0)
# Seeds that have failed: PoCL's optimizer at a barrier, and a comparison that rounding decides.
add_test(NAME random.barrier COMMAND random_graphs 8 4 --target gpu --unfused-every 0 --trials 0)
add_test(NAME random.close_call COMMAND random_graphs 11604 1 --target cpu --unfused-every 0 --trials 0)
# PoCL takes many times as long to optimize kernels with barriers.
set_tests_properties(random.gpu PROPERTIES ENVIRONMENT POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable)
