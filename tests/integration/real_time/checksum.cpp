// Prints one number that depends on every elementary function, for build_test.sh to compare among compilers.
#include <agent_cpp.hpp>
#include <cstdio>

int main() {
  std::array<float, 16> x{};
  for (float next = -1; float& value : x) value = next += 0.1171875F;
  std::array<float, 579> results{};
  AgentCpp().every_function(x, results);
  double sum = 0;
  for (int place = 0; const float result : results) sum += double{result} * (1 + (place++ % 7));
  std::printf("%.1f\n", sum);
}
