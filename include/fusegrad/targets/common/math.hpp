// The functions that networks spend their time in, such as `exp_float16` and `sin_float`. A driver's own are often
// long, and branch to longer paths that every use copies. These stay within a few ulp at every operand.
#pragma once

#include <fusegrad/kernel/printer.hpp>
#include <fusegrad/targets/common/elements.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// A function of `x` for every type of vector. In its body `@` stands for that type, `$` for its number of lanes and
/// `~` for the result's type, and `name_@(...)` calls another.
struct GenericFunction {
  enum class Form : std::uint8_t {
    inlined,
    by_lane,   ///< Inlined, and the body is for scalars alone.
    called,    ///< Never inlined.
    pair,      ///< Never inlined, with two results for each lane.
    in_place,  ///< Never inlined. `x` is a pointer, and there is no result.
  };

  std::string_view name;
  std::string_view body;
  Form form = Form::inlined;
  bool is_for_floats = true;  ///< Otherwise it is for all types.

  [[nodiscard]] kir::Definition instantiate(Type type, kir::Language language) const {
    // Two calls of a const function with one operand become one.
    constexpr std::array<std::string_view, 5> qualifiers{"inline", "inline", "__attribute__((noinline))",
                                                         "__attribute__((noinline, const))",
                                                         "__attribute__((noinline))"};
    const bool is_cpp = language == kir::Language::cpp;
    const std::string operand = name_of(type);
    const std::string result =
        form == Form::in_place ? "void" : name_of(form == Form::pair ? type.x(2L * type.lanes) : type);
    kir::Definition definition{std::string(name) + "_" + operand, ""};
    std::string& text = definition.source;
    text = fmt::format("{}{} {} {}({}{} x) {{", is_cpp ? "" : "static ",
                       is_cpp ? "FUSEGRAD_INLINE" : qualifiers.at(static_cast<std::size_t>(form)), result,
                       definition.name, operand, form == Form::in_place ? "*" : "");
    if (form == Form::by_lane && type.lanes > 1) {
      definition.uses.push_back(std::string(name) + "_float");
      const auto lane = [&](std::int64_t i) {
        return call(kir::f32, definition.uses[0], {lane_of(variable(type, "x"), i)});
      };
      text += "\n  return " + to_source(make_vector(kir::f32, type.lanes, lane)) + ";\n}";
      return definition;
    }
    if (!body.starts_with('\n')) text += "\n  ";
    expand_body(type, result, is_cpp, definition);
    text += "\n}";
    return definition;
  }

 private:
  /// C++ has no pragma of OpenCL's, and its vectors take a scalar as it is, without a cast to their own type.
  void expand_body(Type type, const std::string& result, bool is_cpp, kir::Definition& definition) const {
    std::string& text = definition.source;
    for (std::size_t at = 0; at < body.size(); ++at) {
      if (is_cpp && body.substr(at).starts_with("\n#")) at = body.find('\n', at + 1);
      const char c = body[at];
      if (c != '@') {
        text += c == '~' ? result : c == '$' ? kir::with_lanes("", type.lanes) : std::string(1, c);
        continue;
      }
      if (const std::size_t callee = start_of_callee(text); callee != std::string::npos)
        definition.uses.push_back(text.substr(callee) + name_of(type));
      text += name_of(is_cpp && body.substr(at).starts_with("@)") ? type.x(1) : type);
    }
  }
};

/// The first of the `functions` that has this name, as in "exp_float4".
inline std::optional<kir::Definition> instantiate(std::span<const GenericFunction> functions, const std::string& name,
                                                  kir::Language language = kir::Language::opencl) {
  const std::size_t cut = name.rfind('_');
  for (const GenericFunction& function : functions) {
    if (std::string_view(name).substr(0, cut) != function.name) continue;
    for (const Type scalar : {kir::f32, kir::f64, i32, kir::u32, kir::i64}) {
      for (std::int64_t lanes = 1; lanes <= 16 && (scalar == kir::f32 || !function.is_for_floats); lanes *= 2) {
        if (name.substr(cut + 1) == name_of(scalar.x(lanes))) return function.instantiate(scalar.x(lanes), language);
      }
    }
  }
  return std::nullopt;
}

/// "outlined_exp_float4" is `exp_float4` behind a call that is never inlined.
inline std::optional<kir::Definition> outline(const std::string& name) {
  constexpr std::string_view prefix = "outlined_";
  if (!name.starts_with(prefix)) return std::nullopt;
  const std::string stem = name.substr(0, name.rfind('_'));
  const std::string body = "return " + stem.substr(prefix.size()) + "_@(x);";
  return instantiate(std::array{GenericFunction{stem, body, GenericFunction::Form::called, false}}, name);
}

// Adding 0x1.8p23 rounds to a whole number, and leaves that in the lowest bits. The polynomials minimize the largest
// relative error. They contract rather than call fma(), which is slow where the processor has none.
inline constexpr auto common_math = std::to_array<GenericFunction>({
    // A sine and a cosine of one operand share all but their last few instructions.
    {"quarters", "return fma(fabs(x), (@)0.63661975f, (@)0x1.8p23f);"},
    {"rest_of_turn", R"(
  const @ n = quarters_@(x) - 0x1.8p23f;
  return fma(n, (@)0x1.ee59dap-50f, fma(n, (@)0x1.777a5cp-25f, fma(n, (@)-0x1.921fb6p0f, fabs(x))));)"},
    {"near_sine", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ square = x * x;
  return x * square * (-0.16666654f + square * (0.008332104f - square * 0.00019507471f)) + x;)"},
    {"near_cosine", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ square = x * x;
  return 1.0f + square * (-0.5f + square * (0.041666646f + square * (-0.0013887294f + square * 2.4429422e-5f)));)"},
    {"far_sine", "return sin(x);", GenericFunction::Form::called},
    {"far_cosine", "return cos(x);", GenericFunction::Form::called},
    {"sin", R"(
  const uint$ quarter = as_uint$(quarters_@(x));
  const @ r = rest_of_turn_@(x), sine = near_sine_@(r), cosine = near_cosine_@(r);
  @ y = as_@(as_uint$((quarter & 1u) != 0u ? cosine : sine) ^ ((quarter << 30 ^ as_uint$(x)) & 0x80000000u));
  if (any(as_int$(0x1p17f - fabs(x)))) y = fabs(x) > 0x1p17f ? far_sine_@(x) : y;
  return y;)"},
    {"cos", R"(
  const uint$ quarter = as_uint$(quarters_@(x));
  const @ r = rest_of_turn_@(x), sine = near_sine_@(r), cosine = near_cosine_@(r);
  @ y = as_@(as_uint$((quarter & 1u) != 0u ? sine : cosine) ^ ((quarter + 1u) << 30 & 0x80000000u));
  if (any(as_int$(0x1p17f - fabs(x)))) y = fabs(x) > 0x1p17f ? far_cosine_@(x) : y;
  return y;)"},
    {"sincos", "return (~)(sin_@(x), cos_@(x));", GenericFunction::Form::pair},
    {"paired_sin", "return sincos_@(x).lo;"},
    {"paired_cos", "return sincos_@(x).hi;"},
    {"reciprocal", "return 1.0f / x;"},
    {"branchless_erfc", R"(
#pragma OPENCL FP_CONTRACT ON
  const @ size = fabs(x), near = size > 10.1f ? (@)10.1f : size, square = near * near;
  const @ t = 2.0f * reciprocal_@(2.0f + near), u = 0.5f * near * t;
  const @ tail = -0.02559762f + u * (-0.1459378f + u * (0.18585628f - u * 0.058483537f));
  const @ scaled = t + t * u * (-1.2567527f + u * (0.48626727f + u * (0.21458542f + u * (-0.11784966f + u * tail))));
  const @ y = (scaled - scaled * fma(near, near, -square)) * exp_@(-square);
  return x < 0.0f ? 2.0f - y : y;)"},
    {.name = "shielded",
     .body = R"(
#ifdef cl_intel_vec_len_hint
  __asm__("" : "+r"(x));
#endif
  return x;)",
     .is_for_floats = false},
    {.name = "sin", .body = "return sin(x);", .is_for_floats = false},
    {.name = "cos", .body = "return cos(x);", .is_for_floats = false},
    {.name = "paired_sin", .body = "return sin(x);", .is_for_floats = false},
    {.name = "paired_cos", .body = "return cos(x);", .is_for_floats = false},
    {.name = "exp", .body = "return exp(x);", .is_for_floats = false},
    {.name = "erfc", .body = "return erfc(x);", .is_for_floats = false},
    {.name = "sigmoid", .body = "return (@)1 / ((@)1 + exp_@(-x));", .is_for_floats = false},
    {.name = "tanh",
     .body = R"(
  // PoCL's own stops an ulp short of 1, which would leave a derivative for ever.
  return fabs(x) > (@)20 ? copysign((@)1, x) : tanh(x);)",
     .is_for_floats = false},
});

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
