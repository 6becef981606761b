// The nvidia target's instructions in standard OpenCL C, after their description in the PTX manual, so that a simulator
// can check its kernels. Lanes exchange registers through local memory, behind barriers of the whole work-group. A copy
// or a warpgroup's matmul happens at once, so a wait that is missing goes unnoticed here.
#pragma once

#include <fusegrad/kernel/printer.hpp>
#include <fusegrad/plan/target.hpp>
#include <map>
#include <string>

namespace harness {

namespace kir = fusegrad::kir;

inline constexpr const char* emulation = R"(
#define MEMORY ((__local uchar*)local_memory)
#define LANE (get_local_id(0) & 31)
#define STEP (BF16 ? 16 : 8)

static uint rounded(float x) {
  const uint bits = as_uint(x), dropped = BF16 ? 16 : 13;
  return x != x ? 0x7FFF0000u : (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped;
}

// Shows `count` words to the other lanes, and returns where those of lane 0 are. Each lane has six.
static __local const uint* show(__local uint* board, const uint* words, int count) {
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = 0; i < count; i++) board[get_local_id(0) * 6 + i] = words[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  return board + (get_local_id(0) - LANE) * 6;
}

static uint shuffle_through(__local uint* board, uint bits, int lanes) { return show(board, &bits, 1)[(LANE ^ lanes) * 6]; }

static void load_matrices(__local uint* board, __local uchar* memory, bool transposed, uint* r, uint address) {
  __local const uint* lines = show(board, &address, 1);
  for (int m = 0; m < 4; m++) {
    if (transposed) {
      const uint pair = (m * 8 + LANE % 4 * 2) * 6, place = LANE / 4 * 2;
      r[m] = *(__local ushort*)(memory + lines[pair] + place) | *(__local ushort*)(memory + lines[pair + 6] + place) << 16;
    } else {
      r[m] = *(__local uint*)(memory + lines[(m * 8 + LANE / 4) * 6] + LANE % 4 * 4);
    }
  }
}

static float times(uint a, uint b) {
  return BF16 ? as_float(a << 16) * as_float(b << 16) + as_float(a & 0xFFFF0000u) * as_float(b & 0xFFFF0000u)
              : as_float(a & 0xFFFFE000u) * as_float(b & 0xFFFFE000u);
}
static void multiply_in_warp(__local uint* board, float* sum, const uint* a, const uint* b) {
  const uint own[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  __local const uint* all = show(board, own, 6);
  for (int s = 0; s < 4; s++) {
    for (int k = 0; k < 8; k++) {
      sum[s] += times(all[(LANE / 4 * 4 + k % 4) * 6 + k / 4 * 2 + s / 2], all[((LANE % 4 * 2 + s % 2) * 4 + k % 4) * 6 + 4 + k / 4]);
    }
  }
}

// One instruction's depth of a factor, at one place of its own axis.
static float16 described(__local uchar* memory, ulong descriptor, bool transposed, uint own) {
  const uint line = descriptor >> 62 == 1 ? 128 : 64, start = (descriptor & 0x3FFF) << 4;
  const uint leading = (descriptor >> 16 & 0x3FFF) << 4, stride = (descriptor >> 32 & 0x3FFF) << 4;
  const uint16 k = (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) % STEP;
  uint16 at = transposed ? start + own * 2 / line * leading + own * 2 % line + k / 8 * stride + k % 8 * line
                     : start + own / 8 * stride + own % 8 * line + k * (32 / STEP);
  at ^= (at >> 7 & (line / 16 - 1)) << 4;
#define AT(i) (BF16 ? (uint)*(__local ushort*)(memory + at.s##i) << 16 : *(__local uint*)(memory + at.s##i) & 0xFFFFE000u)
  return as_float16((uint16)(AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7),
                             BF16 ? (uint8)(AT(8), AT(9), AT(a), AT(b), AT(c), AT(d), AT(e), AT(f)) : (uint8)0));
}
static float total(float16 x) { return dot(x.lo.lo + x.lo.hi + x.hi.lo + x.hi.hi, (float4)1); }
static void multiply_in_warpgroup(__local uchar* memory, int width, float* sum, ulong a, ulong b, bool a_transposed, bool b_transposed) {
  const uint row = get_local_id(0) / 32 % 4 * 16 + LANE / 4;
  const float16 upper = described(memory, a, a_transposed, row), lower = described(memory, a, a_transposed, row + 8);
  for (int n = 0; n < width / 4; n++) {
    const float16 column = described(memory, b, b_transposed, n / 2 * 8 + LANE % 4 * 2 + n % 2);
    sum[n / 2 * 4 + n % 2] += total(upper * column);
    sum[n / 2 * 4 + n % 2 + 2] += total(lower * column);
  }
}
static void multiply_registers(__local uint* board, __local uchar* memory, int width, float* sum, const uint* a, ulong b, bool b_transposed) {
  __local const uint* quad = show(board, a, 4) + LANE / 4 * 4 * 6;
  float rows[2][16];
  for (int k = 0; k < 32; k++) rows[k / 16][k % 16] = as_float(quad[k % 8 / 2 * 6 + k % 16 / 8 * 2 + k / 16] >> k % 2 * 16 << 16);
  for (int n = 0; n < width / 4; n++) {
    const float16 column = described(memory, b, b_transposed, n / 2 * 8 + LANE % 4 * 2 + n % 2);
    for (int row = 0; row < 2; row++) sum[n / 2 * 4 + n % 2 + row * 2] += total(vload16(0, rows[row]) * column);
  }
}
)";

/// What follows the name in the macro that stands in for a definition. Empty if it has no PTX.
inline std::string emulated(const std::string& name) {
  static const std::map<std::string, std::string> macros{
      {"PREFETCH", "(address)"},
      {"from_first_lane", "(number) (number)"},
      {"opaque", "(number) (number)"},
      {"opaque_address", "(address) (address)"},
      {"shuffle_xor", "(bits, lanes) shuffle_through(board, bits, lanes)"},
      {"SHARED", "(pointer) (uint)((__local const uchar*)(pointer) - MEMORY)"},
      {"COPY_ASYNC16", "(to, from, bytes) *(__local uint4*)(to) = (bytes) ? *(__global const uint4*)(from) : (uint4)0"},
      {"COPY_ASYNC8", "(to, from, bytes) *(__local uint2*)(to) = (bytes) ? *(__global const uint2*)(from) : (uint2)0"},
      {"COPY_ASYNC4", "(to, from, bytes) *(__local uint*)(to) = (bytes) ? *(__global const uint*)(from) : 0"},
      {"COMMIT_COPIES", "()"},
      {"AWAIT_COPIES", "(pending)"},
      {"FENCE_ASYNC_PROXY", "()"},
      {"LDMATRIX_AS", "(mode, r, address) load_matrices(board, MEMORY, sizeof(mode) > 1, r, address)"},
      {"to_bf16x2", "(x) (rounded((x).lo) >> 16 | rounded((x).hi))"},
      {"max_nan", "(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))"},
      {"at_most_zero_bf16x2", "(x) (((x) <= 0) & 1)"},
      {"quick_divide", "(a, b) ((a) / (b))"},
      {"quick_sqrt", "(x) sqrt(x)"},
      {"refined_divide", "(a, b) ((a) / (b))"},
      {"refined_sqrt", "(x) sqrt(x)"},
      {"approximate_exp_float", "(x) exp(x)"},
      {"to_tf32", "(x) rounded(x)"},
  };
  if (name == "COPY_ASYNC_UNCACHED") return emulated("COPY_ASYNC16");
  if (name.starts_with("MMA_")) return "(sum, a, b) multiply_in_warp(board, sum, a, b)";
  if (name.starts_with("WGMMA_N"))
    return "(s, a, b, ta, tb) multiply_in_warpgroup(MEMORY, " + name.substr(7) + ", s, a, b, ta, tb)";
  if (name.starts_with("WGMMA_REGISTERS_N"))
    return "(s, a, b, tb) multiply_registers(board, MEMORY, " + name.substr(17) + ", s, a, b, tb)";
  if (name.starts_with("WGMMA_")) return "(...)";
  return macros.contains(name) ? macros.at(name) : "";
}

/// All warps must reach the emulation's barriers. So where only some of them multiply, all do, and the others just
/// assign nothing. A branch with two arms is one that the whole work-group takes alike.
inline void keep_warps_together(kir::Body& body, const kir::Expr& is_active = true) {
  for (kir::Stmt& statement : body) {
    if (auto* block = std::get_if<kir::Block>(&statement.kind)) keep_warps_together(block->body, is_active);
    if (auto* loop = std::get_if<kir::For>(&statement.kind)) keep_warps_together(loop->body, is_active);
    if (auto* branch = std::get_if<kir::If>(&statement.kind)) {
      bool multiplies = false;
      for_each_node(branch->body, [&](const kir::Expr& x) { multiplies = multiplies || x->text.starts_with("MMA_"); });
      if (!multiplies) continue;
      if (!branch->otherwise.empty()) {
        for (kir::Body* const arm : {&branch->body, &branch->otherwise}) keep_warps_together(*arm, is_active);
        continue;
      }
      keep_warps_together(branch->body, is_active && branch->condition);
      statement = {kir::Block{std::move(branch->body)}};
    } else if (statement.as<kir::Assign>() != nullptr && !is_active.is(1)) {
      statement = {kir::If{is_active, {statement}, {}}};
    }
  }
}

inline std::string with_emulated_ptx(kir::Module module, fusegrad::Precision precision) {
  for (kir::Definition& definition : module.definitions) {
    if (const std::string macro = emulated(definition.name); !macro.empty())
      definition.source = "#define " + definition.name + macro;
  }
  module.definitions.insert(
      module.definitions.begin(),
      {"", std::string("#define BF16 ") + (precision == fusegrad::Precision::tf32 ? "0" : "1") + emulation});
  for (kir::Function& kernel : module.functions) {
    std::erase_if(kernel.body, [](const kir::Stmt& statement) { return statement.as<kir::Assembly>() != nullptr; });
    keep_warps_together(kernel.body);
    const kir::Expr board = variable(kir::u32.pointer(kir::Space::local), "board");
    kernel.body.insert(kernel.body.begin(), {kir::Declare{board, {}, {6 * kernel.group_size}}});
  }
  return to_source(module);
}

}  // namespace harness
