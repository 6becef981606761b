# fusegrad::mpi, where there is an MPI. It is for fusegrad/mpi.hpp, and is linked beside either form of the library.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND AND NOT TARGET fusegrad::mpi)
  add_library(fusegrad::mpi INTERFACE IMPORTED GLOBAL)
  target_link_libraries(fusegrad::mpi INTERFACE MPI::MPI_CXX)
endif()
