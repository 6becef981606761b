#include <fusegrad/mpi.hpp>

int main() try { return fusegrad::mpi::rank(); } catch (const std::exception&) {
  return 1;
}
