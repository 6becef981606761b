add_executable(write_kernels EXCLUDE_FROM_ALL write_kernels.cpp)
target_include_directories(write_kernels PRIVATE ..)
target_link_libraries(write_kernels PRIVATE benchmark_workloads)

# The README's example as it stands, which run.sh builds for Windows.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" example "${readme}")
file(CONFIGURE OUTPUT readme.hpp CONTENT "// NOLINTBEGIN\n${CMAKE_MATCH_1}// NOLINTEND\n" @ONLY)
add_executable(resume EXCLUDE_FROM_ALL resume.cpp)
target_include_directories(resume PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(resume PRIVATE fusegrad::fusegrad)
