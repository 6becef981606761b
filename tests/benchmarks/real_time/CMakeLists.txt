# Only the headers are made here. run.sh compiles the programs that use them, with one set of flags.
fusegrad_add_kernels(lstm SOURCES lstm.cpp CPP_HEADER)
fusegrad_add_kernels(controller SOURCES policy.cpp CPP_HEADER)
