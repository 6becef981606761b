// A whole program around the policy, to be weighed and cross-compiled.
#include <controller_cpp.hpp>
#include <cstdio>

int main(int argc, char** /*argv*/) {
  ControllerCpp policy;
  std::array<float, 17> x{};
  std::array<float, 6> action{};
  x.fill(0.5F * static_cast<float>(argc));
  if (!policy.act(x, action).ok()) return 1;
  for (const float value : action) std::printf("%.4f ", value);
  std::puts("");
}
