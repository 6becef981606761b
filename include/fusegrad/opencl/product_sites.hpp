// Tells the tuner which launches belong to which product.
#pragma once

#include <fusegrad/opencl/backend.hpp>
#include <fusegrad/opencl/generate.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class ProductSites {
 public:
  explicit ProductSites(const Backend& backend) : backend_(&backend) {}

  /// The launches must come in the plan's order.
  void add_launch(std::span<const Task> tasks) {
    for (const Task& task : tasks) {
      ProductSite* const site = task.domain.schedule == Schedule::matmul ? site_of(task) : nullptr;
      for (const Instruction& value : task.values) {
        if (site != nullptr && value.writes() && task.domain.splits > 1) makers_[value.tensor()] = site;
        if (const auto maker = makers_.find(value.tensor()); maker != makers_.end()) count_launch(*maker->second);
      }
      if (site != nullptr) count_launch(*site);
    }
    ++stage_;
  }

  [[nodiscard]] std::vector<ProductSite> all() && {
    std::vector<ProductSite> sites;
    sites.reserve(sites_.size());
    for (auto& [name, site] : sites_) sites.push_back(std::move(site));
    return sites;
  }

 private:
  ProductSite* site_of(const Task& task) {
    const std::vector<TileChoice> candidates = backend_->candidates(task);
    return candidates.empty() ? nullptr
                              : &sites_.try_emplace(candidates[0].product, ProductSite{candidates, {}}).first->second;
  }

  void count_launch(ProductSite& site) const {
    if (site.stages.empty() || site.stages.back() != stage_) site.stages.push_back(stage_);
  }

  const Backend* backend_;
  std::map<std::string, ProductSite> sites_;
  compiler::NodeMap<ProductSite*> makers_;  ///< Of partial sums.
  std::size_t stage_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
