# Compiles SOURCE with MISTAKE defined. There must be one error, in under 40 lines that show each of the WORDS.
list(TRANSFORM INCLUDES PREPEND -I)
set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMPILER} -std=c++20 -fsyntax-only -w -DFUSEGRAD_COMPILED -D${MISTAKE} ${INCLUDES} ${SOURCE}
  ERROR_VARIABLE output)

string(REGEX MATCHALL "error: " errors "${output}")
string(REGEX MATCHALL "\n" lines "${output}")
list(LENGTH errors error_count)
list(LENGTH lines line_count)
if(NOT error_count EQUAL 1 OR line_count GREATER_EQUAL 40)
  message(FATAL_ERROR "${error_count} errors in ${line_count} lines:\n${output}")
endif()

string(REPLACE " | " ";" WORDS "${WORDS}")
foreach(word IN LISTS WORDS)
  string(FIND "${output}" "${word}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "the error does not show \"${word}\":\n${output}")
  endif()
endforeach()
