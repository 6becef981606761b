# agents_test.cpp counts the bytes that pass through these calls.
target_link_options(programs_test PRIVATE
  LINKER:--wrap=clEnqueueReadBuffer,--wrap=clEnqueueWriteBuffer,--wrap=clCreateBuffer)
