// The device memory that a plan needs, but for the states that its loops keep: those depend on a count.
#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/device.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline std::string in_binary_units(double bytes) {
  for (const std::string_view unit : {"KiB", "MiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} GiB", bytes / 1024);
}

class Footprint {
 public:
  Footprint(const plan::Plan& plan, const SizeValues& sizes) : sizes_(sizes) {
    for (const auto& [role, ports] :
         {std::pair("state", &plan.states), {"input", &plan.inputs}, {"result", &plan.outputs}}) {
      for (const plan::Port& port : *ports)
        claims_.push_back({byte_count(port.type).at(sizes), role, port.name, &port});
    }
    for (const plan::Scratch& scratch : plan.scratch) claims_.push_back({scratch.bytes(sizes), "", scratch.largest});
    for (const Claim& claim : claims_) total_ += static_cast<double>(claim.bytes);
    std::ranges::sort(claims_, {}, [](const Claim& claim) { return std::pair(-claim.bytes, claim.name); });
  }

  [[nodiscard]] double bytes() const { return total_; }

  void require_room(const DeviceMemory& room, std::string_view device) const {
    const bool fits_in_all = total_ <= static_cast<double>(room.total);
    if (fits_in_all && (claims_.empty() || claims_.front().bytes <= room.largest_array)) return;
    std::string text = fmt::format("the step needs {} at {}, and {} has {}", in_binary_units(total_), to_string(sizes_),
                                   device, in_binary_units(static_cast<double>(room.total)));
    if (fits_in_all) {
      text += fmt::format(", but at most {} for one tensor", in_binary_units(static_cast<double>(room.largest_array)));
    }
    text += ". The largest tensors are:";
    for (std::size_t i = 0; i < std::min<std::size_t>(claims_.size(), 5); ++i) {
      text += fmt::format("\n  {:>10}  {}", in_binary_units(static_cast<double>(claims_[i].bytes)), claims_[i].words());
    }
    throw Error(ErrorCode::buffer_operation, text);
  }

 private:
  struct Claim {
    std::int64_t bytes;
    std::string_view role;
    std::string_view name;
    const plan::Port* port = nullptr;

    [[nodiscard]] std::string words() const {
      if (port == nullptr) return fmt::format("the intermediate {}", name);
      return fmt::format("{} \"{}\", {}", role, name, to_string(port->type));
    }
  };

  SizeValues sizes_;
  double total_ = 0;           // a sum of 64-bit sizes may not be one
  std::vector<Claim> claims_;  // the largest first
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
