# A simulated GPU runs what PoCL is not given, kernels that branch around barriers, and reports races and stray accesses.
find_program(OCLGRIND oclgrind)
if(OCLGRIND)
  add_test(NAME conformance.kernels.simulated COMMAND ${OCLGRIND} --data-races $<TARGET_FILE:kernels_test>
    "--test-case=every read*,work before*,products are right in every layout*,a narrow network*,a few rows*")
  # The nvidia target, with its instructions emulated. Oclgrind adds up the local memory of kernels with like names.
  add_test(NAME conformance.kernels.emulated COMMAND ${OCLGRIND} --local-mem-size 2000000 --build-options -cl-opt-disable
    $<TARGET_FILE:kernels_test> --source-file=*tensor_cores*)
  set_tests_properties(conformance.kernels.simulated conformance.kernels.emulated PROPERTIES
    FAIL_REGULAR_EXPRESSION "data race|Invalid (read|write)|divergence| 0 passed" ENVIRONMENT_MODIFICATION
    "FUSEGRAD_DEVICE=unset:;FUSEGRAD_TARGET=unset:")
endif()
