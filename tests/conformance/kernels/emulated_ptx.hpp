// The nvidia target's instructions in standard OpenCL C, after their description in the PTX manual, so that a simulator
// can check its kernels. Lanes exchange registers through local memory, behind barriers of the whole work-group. A copy
// or a warpgroup's product happens at once, so a wait that is missing goes unnoticed here.
#pragma once

#include <fusegrad/plan/target.hpp>
#include <regex>
#include <string>

namespace harness {

inline constexpr const char* emulation = R"(
#undef PREFETCH
#undef LOAD_MATRICES
#undef SHARED
#undef MULTIPLY
#undef COPY
#undef COMMIT_COPIES
#undef AWAIT_COPIES
#undef PUBLISH_SLABS
#undef BEGIN_PRODUCTS
#undef COMMIT_PRODUCTS
#undef AWAIT_EARLIER_PRODUCTS
#undef AWAIT_PRODUCTS
#define PREFETCH(address)
#define COMMIT_COPIES
#define AWAIT_COPIES(pending)
#define PUBLISH_SLABS
#define BEGIN_PRODUCTS(...)
#define COMMIT_PRODUCTS
#define AWAIT_EARLIER_PRODUCTS
#define AWAIT_PRODUCTS(...)
#define OPAQUE(number) (number)
#define apart(address) (address)
#define MEMORY ((__local uchar*)local_memory)
#define SHARED(pointer) (uint)((__local const uchar*)(pointer) - MEMORY)
#define COPY(to, from, bytes) *(__local uint4*)(to) = (bytes) ? *(__global const uint4*)(from) : (uint4)0
#define LANE (get_local_id(0) & 31)
#define STEP (BF16 ? 16 : 8)

static uint rounded(float x) {
  const uint bits = as_uint(x), dropped = BF16 ? 16 : 13;
  return x != x ? 0x7FFF0000u : (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped;
}
#if BF16
#define narrow(x) (ushort)(rounded(x) >> 16)
#define narrow2(x) as_uint((ushort2)(narrow((x).s0), narrow((x).s1)))
#define narrow4(x) as_ushort4((uint2)(narrow2((x).lo), narrow2((x).hi)))
#else
#define narrow(x) rounded(x)
#define narrow2(x) (uint2)(narrow((x).s0), narrow((x).s1))
#define narrow4(x) (uint4)(narrow2((x).lo), narrow2((x).hi))
#endif

// Shows `count` words to the other lanes, and returns where those of lane 0 are. Each lane has six.
static __local const uint* show(__local uint* board, const uint* words, int count) {
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = 0; i < count; i++) board[get_local_id(0) * 6 + i] = words[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  return board + (get_local_id(0) - LANE) * 6;
}

static uint shuffle_through(__local uint* board, uint bits, int lanes) { return show(board, &bits, 1)[(LANE ^ lanes) * 6]; }
#define shuffle_xor(bits, lanes) shuffle_through(board, bits, lanes)

static void load_matrices(__local uint* board, __local uchar* memory, bool turned, uint* r, uint address) {
  __local const uint* lines = show(board, &address, 1);
  for (int m = 0; m < 4; m++) {
    if (turned) {
      const uint pair = (m * 8 + LANE % 4 * 2) * 6, place = LANE / 4 * 2;
      r[m] = *(__local ushort*)(memory + lines[pair] + place) | *(__local ushort*)(memory + lines[pair + 6] + place) << 16;
    } else {
      r[m] = *(__local uint*)(memory + lines[(m * 8 + LANE / 4) * 6] + LANE % 4 * 4);
    }
  }
}
#define LOAD_MATRICES(mode, r, address) load_matrices(board, MEMORY, sizeof(mode) > 1, r, address)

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
#define MULTIPLY(sum, a, b) multiply_in_warp(board, sum, a, b)

// One instruction's depth of a factor, at one place of its own axis.
static float16 described(__local uchar* memory, ulong descriptor, bool turned, uint own) {
  const uint line = descriptor >> 62 == 1 ? 128 : 64, start = (descriptor & 0x3FFF) << 4;
  const uint leading = (descriptor >> 16 & 0x3FFF) << 4, stride = (descriptor >> 32 & 0x3FFF) << 4;
  const uint16 k = (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) % STEP;
  uint16 at = turned ? start + own * 2 / line * leading + own * 2 % line + k / 8 * stride + k % 8 * line
                     : start + own / 8 * stride + own % 8 * line + k * (32 / STEP);
  at ^= (at >> 7 & (line / 16 - 1)) << 4;
#define AT(i) (BF16 ? (uint)*(__local ushort*)(memory + at.s##i) << 16 : *(__local uint*)(memory + at.s##i) & 0xFFFFE000u)
  return as_float16((uint16)(AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7),
                             BF16 ? (uint8)(AT(8), AT(9), AT(a), AT(b), AT(c), AT(d), AT(e), AT(f)) : (uint8)0));
}
static float total(float16 x) { return dot(x.lo.lo + x.lo.hi + x.hi.lo + x.hi.hi, (float4)1); }
static void multiply_in_warpgroup(__local uchar* memory, int width, float* sum, ulong a, ulong b, bool a_turned, bool b_turned) {
  const uint row = get_local_id(0) / 32 % 4 * 16 + LANE / 4;
  const float16 upper = described(memory, a, a_turned, row), lower = described(memory, a, a_turned, row + 8);
  for (int n = 0; n < width / 4; n++) {
    const float16 column = described(memory, b, b_turned, n / 2 * 8 + LANE % 4 * 2 + n % 2);
    sum[n / 2 * 4 + n % 2] += total(upper * column);
    sum[n / 2 * 4 + n % 2 + 2] += total(lower * column);
  }
}
)";

inline std::string with_emulated_ptx(std::string source, fusegrad::Precision precision) {
  const std::size_t kernels = source.rfind("\n\n", source.find("\n__kernel"));
  std::string code = std::regex_replace(source.substr(kernels), std::regex(R"(MULTIPLY_N(\d+)\()"),
                                        "multiply_in_warpgroup(MEMORY, $1, ");
  code = std::regex_replace(code, std::regex("  const int item = "), "  __local uint board[256 * 6];\n$&");
  code = std::regex_replace(code, std::regex("asm volatile"), "asm");
  source.resize(kernels);
  source = std::regex_replace(source, std::regex(R"re(asm\("ex2.*"=f"\((\w+)\) : "f"(.*)\);)re"), "$1 = exp2$2;");
  source = "#define asm(...)\n" + std::regex_replace(source, std::regex("asm volatile"), "asm");
  return source + "\n#define BF16 " + (precision == fusegrad::Precision::tf32 ? "0" : "1") + emulation + code;
}

}  // namespace harness
