find_package(CLI11 REQUIRED)

add_executable(random_graphs main.cpp)
target_link_libraries(random_graphs PRIVATE fusegrad::codegen CLI11::CLI11 ${CMAKE_DL_LIBS})
target_include_directories(random_graphs PRIVATE ../..)

add_test(NAME fuzz.graphs.cpu COMMAND random_graphs 0 16 --target cpu --unfused-every 4 --trials 0)
add_test(NAME fuzz.graphs.gpu COMMAND random_graphs 0 16 --target gpu --unfused-every 0 --trials 0)
add_test(NAME fuzz.graphs.deep COMMAND random_graphs 0 4 --deep --target cpu --unfused-every 0 --trials 0)
foreach(target IN ITEMS cpu gpu)
  add_test(NAME fuzz.graphs.loops_${target} COMMAND random_graphs 0 4 --loops --target ${target} --unfused-every 0 --trials 0)
  add_test(NAME fuzz.graphs.programs_${target} COMMAND random_graphs 0 12 --programs --target ${target} --unfused-every 0 --trials 0)
  set_tests_properties(fuzz.graphs.loops_${target} fuzz.graphs.programs_${target} PROPERTIES ENVIRONMENT ${unoptimized})
endforeach()
# As an OpenCL C function, and as a C++ header in each of its widths.
add_test(NAME fuzz.graphs.function COMMAND random_graphs 0 8 --as function --trials 0)
add_test(NAME fuzz.graphs.function_loops COMMAND random_graphs 0 4 --loops --as function --trials 0)
set_tests_properties(fuzz.graphs.function fuzz.graphs.function_loops PROPERTIES ENVIRONMENT ${unoptimized})
add_test(NAME fuzz.graphs.cpp COMMAND random_graphs 0 16 --as cpp --compiler ${CMAKE_CXX_COMPILER} --trials 0)
add_test(NAME fuzz.graphs.cpp_programs COMMAND random_graphs 0 8 --programs --as cpp --compiler ${CMAKE_CXX_COMPILER} --trials 0)
set_tests_properties(fuzz.graphs.function fuzz.graphs.function_loops fuzz.graphs.cpp fuzz.graphs.cpp_programs PROPERTIES
  FAIL_REGULAR_EXPRESSION "too large")
# Seeds that have failed: PoCL's optimizer at a barrier, and a comparison that rounding decides.
add_test(NAME fuzz.graphs.barrier COMMAND random_graphs 8 4 --target gpu --unfused-every 0 --trials 0)
add_test(NAME fuzz.graphs.close_call COMMAND random_graphs 11604 1 --target cpu --unfused-every 0 --trials 0)
add_test(NAME fuzz.graphs.deep_optimized COMMAND random_graphs 4 1 --deep --target cpu --unfused-every 0 --trials 0)
# PoCL takes many times as long to optimize kernels with barriers.
set_tests_properties(fuzz.graphs.gpu fuzz.graphs.deep PROPERTIES ENVIRONMENT ${unoptimized})

# Under a simulator, a process for each seed: it takes the buffers of a second program for uninitialized. These seeds have
# updates in place after attention and after a row's sum, weights whose lines are no multiple of 4, and a loop in stages.
find_program(OCLGRIND oclgrind)
if(OCLGRIND)
  foreach(seed IN ITEMS 20048 20072 20089 9)
    add_test(NAME fuzz.graphs.simulated_${seed} COMMAND ${OCLGRIND} --data-races --uninitialized --build-options -cl-opt-disable
      $<TARGET_FILE:random_graphs> ${seed} 1 $<$<EQUAL:${seed},9>:--loops> --target gpu --unfused-every 0 --trials 0
      COMMAND_EXPAND_LISTS)
    set_tests_properties(fuzz.graphs.simulated_${seed} PROPERTIES ENVIRONMENT_MODIFICATION FUSEGRAD_DEVICE=unset:
      FAIL_REGULAR_EXPRESSION "data race|ninitialized|Invalid (read|write)|divergence")
  endforeach()
endif()
