#include "stub_model.hpp"

#include <fusegrad/kernels.hpp>

void define_kernels(fusegrad::Kernels& kernels) {
  const stub_model::Steps steps;
  kernels.add("train", steps.train());
  kernels.add("predict", steps.predict());
  kernels.add("simulate", steps.simulate());
}
