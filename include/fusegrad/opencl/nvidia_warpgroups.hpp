// Multiplies slabs with Hopper's wgmma. Four warps, a warpgroup, own 64 rows of the tile and all its columns. The
// instruction reads both factors from swizzled slabs, and runs while the work-items go on.
#pragma once

#include <fusegrad/opencl/nvidia_multiplier.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class WarpgroupMultiplier : public Multiplier {
 public:
  static constexpr std::int64_t team = 128;
  static constexpr std::int64_t team_rows = 64;
  static constexpr std::array<std::int64_t, 6> widths{32, 64, 96, 128, 192, 256};

  using Multiplier::Multiplier;

  /// The driver compiles OpenCL C for a chip without these instructions. So they start as comments, which the runtime
  /// uncovers in the PTX that it gets back.
  static std::string prelude(Precision precision) {
    const bool bf16 = precision == Precision::bf16;
    Writer out;
    out.line(R"(#define SUMS4(s, i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define SUMS16(s, i) SUMS4(s, i), SUMS4(s, i + 4), SUMS4(s, i + 8), SUMS4(s, i + 12)
#define PUBLISH_SLABS asm volatile("fence.proxy.async.shared::cta;" : : : "memory")
#define BEGIN_PRODUCTS(sums) asm volatile("{0}wgmma.fence.sync.aligned;" : sums : : "memory")
#define COMMIT_PRODUCTS asm volatile("{0}wgmma.commit_group.sync.aligned;" : : : "memory")
#define AWAIT_EARLIER_PRODUCTS asm volatile("{0}wgmma.wait_group.sync.aligned 1;" : : : "memory")
#define AWAIT_PRODUCTS(sums) asm volatile("{0}wgmma.wait_group.sync.aligned 0;" : sums : : "memory"))",
             plan::hopper_only);
    for (const std::int64_t width : widths) {
      std::vector<std::string> operands;
      std::vector<std::string> names;
      for (std::int64_t s = 0; s < width / 2; ++s) {
        if (s % 16 == 0) operands.push_back(fmt::format("SUMS16(s, {})", s));
        names.push_back(fmt::format("%{}", s));
      }
      out.line("#define SUMS_N{}(s) {}", width, fmt::join(operands, ", "));
      out.line(R"(#define MULTIPLY_N{0}(s, a, b, a_turned, b_turned) \
  asm volatile("{1}wgmma.mma_async.sync.aligned.m64n{0}{2} {{{3}}}, %{4}, %{5}, 1, 1, 1{6};" \
               : SUMS_N{0}(s) : "l"(a), "l"(b)))",
               width, plan::hopper_only, bf16 ? "k16.f32.bf16.bf16" : "k8.f32.tf32.tf32", fmt::join(names, ","),
               width / 2, (width / 2) + 1, bf16 ? R"(, " #a_turned ", " #b_turned ")" : "");
    }
    return out.text();
  }

  /// The machine code of the first build is thrown away. An exit at the head of each kernel, which the second build has
  /// inside a comment, saves most of the time to make it.
  static void hasten_first_build(std::string& kernels) {
    if (kernels.find("  COMMIT_PRODUCTS;\n") == std::string::npos) return;
    const std::string exit = fmt::format("  {}\n", plan::first_build_exit);
    constexpr std::string_view body = ") {\n";
    for (std::size_t at = 0; (at = kernels.find("\n__kernel", at)) != std::string::npos;) {
      at = kernels.find(body, at) + body.size();
      kernels.insert(at, exit);
    }
  }

  [[nodiscard]] std::int64_t grain() const override { return 64 / element_bytes(); }

  /// Only 16-bit factors can have their lines along their own axis.
  [[nodiscard]] Slab slab(const Factor& factor) const override {
    const bool along_sum = factor.along_sum() || precision() != Precision::bf16;
    const std::int64_t length = along_sum ? tile().k : breadth(factor);
    const std::int64_t pitch = std::gcd(length, 128 / element_bytes());
    return {precision() == Precision::bf16 ? "ushort" : "uint",
            element_bytes(),
            along_sum,
            pitch,
            along_sum ? breadth(factor) : tile().k,
            length / pitch};
  }

  void take_position(Writer& out) const override { out.line("const int lane = item & 31, team = 0;"); }
  void publish(Writer& out, std::string_view /*sum*/) const override { out.line("PUBLISH_SLABS;"); }

  /// With a short ring, a second work-group keeps the tensor cores busy instead.
  [[nodiscard]] std::int64_t lag() const override { return slabs() > 3 ? 1 : 0; }

  void multiply(Writer& out, const Factor& left, const Factor& right, std::string_view sum) const override {
    issue(out, left, right, sum, std::array{Planes{}});
    lag() == 0 ? await(out, sum) : out.line("AWAIT_EARLIER_PRODUCTS;");
  }

  void drain(Writer& out, std::string_view sum) const override {
    if (lag() > 0) await(out, sum);
  }

  [[nodiscard]] Results results() const override {
    return {tile().n / 2, 2, "(item >> 5) * 16 + s / 2 % 2 * 8 + (lane >> 2)", "s / 4 * 8 + (lane & 3) * 2"};
  }
  [[nodiscard]] Rows rows() const override { return {2, "s / 2 % 2", "r * 2", 4, "lane & 3"}; }
  [[nodiscard]] bool regroups_sums() const override { return true; }

 protected:
  struct Planes {
    std::int64_t left = 0;
    std::int64_t right = 0;
  };

  /// Starts the products of these planes of the slabs.
  void issue(Writer& out, const Factor& left, const Factor& right, std::string_view sum,
             std::span<const Planes> all) const {
    const Slab a = slab(left);
    const Slab b = slab(right);
    const auto own = out.open("");
    out.line("const ulong a = {:#x}UL + (SHARED({} + item / {} * {}) >> 4);", descriptor(a), left.name, team,
             team_rows * (a.along_sum ? a.pitch : a.lines));
    out.line("const ulong b = {:#x}UL + (SHARED({}) >> 4);", descriptor(b), right.name);
    out.line("BEGIN_PRODUCTS(SUMS_N{}({}));", tile().n, sum);
    for (const Planes planes : all) {
      for (std::int64_t k = 0; k < tile().k; k += TensorCoreMultiplier::step_of(precision())) {
        out.line("MULTIPLY_N{}({}, a + {}, b + {}, {}, {});", tile().n, sum, bytes_before(a, planes.left, k) / 16,
                 bytes_before(b, planes.right, k) / 16, a.along_sum ? 0 : 1, b.along_sum ? 0 : 1);
      }
    }
    out.line("COMMIT_PRODUCTS;");
  }

  void await(Writer& out, std::string_view sum) const { out.line("AWAIT_PRODUCTS(SUMS_N{}({}));", tile().n, sum); }

 private:
  [[nodiscard]] std::int64_t element_bytes() const { return precision() == Precision::bf16 ? 2 : 4; }

  /// All but the address, in units of 16 bytes: the distance between panels, that between groups of eight lines, and
  /// the swizzle.
  static std::uint64_t descriptor(const Slab& slab) {
    const auto line = static_cast<std::uint64_t>(slab.pitch * slab.element_bytes / 16);
    const std::uint64_t panel = slab.along_sum ? 1 : line * static_cast<std::uint64_t>(slab.lines);
    return (panel << 16U) | (8 * line << 32U) | (std::uint64_t{line == 8 ? 1U : 2U} << 62U);
  }

  /// Where position `k` of the summed axis starts, before swizzling.
  static std::int64_t bytes_before(const Slab& slab, std::int64_t plane, std::int64_t k) {
    const std::int64_t elements =
        slab.along_sum ? (k / slab.pitch * slab.pitch * slab.lines) + (k % slab.pitch) : k * slab.pitch;
    return (plane * slab.bytes() / slab.planes) + (elements * slab.element_bytes);
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
