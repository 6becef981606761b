# A simulated GPU runs what PoCL is not given, kernels that branch around barriers, and reports races and stray accesses.
find_program(OCLGRIND oclgrind)
if(OCLGRIND)
  add_test(NAME conformance.kernels.simulated COMMAND ${OCLGRIND} --data-races $<TARGET_FILE:kernels_test>
    "--test-case=every read*,work before*,matmuls are right in every layout*,a narrow network*,a few rows*,*overwrites*,two matmuls*")
  # The nvidia target, with its instructions emulated. Oclgrind adds up the local memory of kernels with like names.
  set(emulated ${OCLGRIND} --local-mem-size 2000000)
  set(cases $<TARGET_FILE:kernels_test> --source-file=*tensor_cores*)
  add_test(NAME conformance.kernels.emulated COMMAND ${emulated} ${cases} --test-case-exclude=*attend*)
  # Oclgrind runs optimized kernels three times as fast, but its optimized attention kernels give NaN.
  add_test(NAME conformance.kernels.emulated_attention
    COMMAND ${emulated} --build-options -cl-opt-disable ${cases} --test-case=*attend*)
  set_tests_properties(conformance.kernels.simulated conformance.kernels.emulated conformance.kernels.emulated_attention
    PROPERTIES COST 80
    FAIL_REGULAR_EXPRESSION "data race|Invalid (read|write)|divergence| 0 passed" ENVIRONMENT_MODIFICATION
    "FUSEGRAD_DEVICE=unset:;FUSEGRAD_TARGET=unset:")
endif()
