# The test counts the bytes that pass through these calls.
target_link_options(agents_test PRIVATE
  LINKER:--wrap=clEnqueueReadBuffer,--wrap=clEnqueueWriteBuffer,--wrap=clCreateBuffer)
