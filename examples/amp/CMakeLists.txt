find_path(SNDFILE_HEADERS sndfile.hh)
find_library(SNDFILE_LIBRARY sndfile)
if(SNDFILE_HEADERS AND SNDFILE_LIBRARY)
  fusegrad_add_kernels(player SOURCES player_model.cpp CPP_HEADER)
  add_executable(amp main.cpp play.cpp sound.cpp)
  # Here the host does the work, so this file is optimized in every kind of build.
  set_source_files_properties(play.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O2>
    SKIP_PRECOMPILE_HEADERS ON)
  target_include_directories(amp SYSTEM PRIVATE ${SNDFILE_HEADERS})
  target_link_libraries(amp PRIVATE example_common player_cpp ${SNDFILE_LIBRARY})
else()
  message(STATUS "Without libsndfile (libsndfile1-dev), the example amp is left out.")
endif()
