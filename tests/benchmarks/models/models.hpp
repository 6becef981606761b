// Steps of real models, at the sizes that people train. peers/torch_models.py has the same steps for PyTorch.
#pragma once

#include "../entry.hpp"

namespace benchmark {

std::vector<Entry> vision_models();
std::vector<Entry> science_models();
std::vector<Entry> sequence_models();
std::vector<Entry> domain_models();
/// `vmap` and `while_loop`, which have no peers.
std::vector<Entry> mapped_models();

}  // namespace benchmark
