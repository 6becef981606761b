// Statements, functions and modules of the kernel IR.
#pragma once

#include <functional>
#include <fusegrad/kernel/expr.hpp>
#include <variant>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

struct Stmt;
using Body = std::vector<Stmt>;

/// Brings a variable into scope for the rest of its body.
struct Declare {
  Expr variable;
  std::vector<Expr> initial{};          ///< Its value, or the first elements of an array.
  std::vector<std::int64_t> extents{};  ///< Of an array.
  bool is_mutable = true;
  std::int64_t alignment = 0;  ///< In bytes, or 0 for that of the type.
  friend bool operator==(const Declare&, const Declare&) = default;
};

/// Declares a pointer to a range of the kernel's local memory. Ranges overlap where their lives do not.
struct LocalArray {
  Expr variable;
  std::int64_t offset = 0;  ///< A multiple of 16.
  std::int64_t bytes = 0;
  friend bool operator==(const LocalArray&, const LocalArray&) = default;
};

struct Assign {
  Expr target;
  Expr value;
  std::optional<Op> op{};  ///< As in `+=`.
  friend bool operator==(const Assign&, const Assign&) = default;
};

/// A call for its effect.
struct Evaluate {
  Expr call;
  friend bool operator==(const Evaluate&, const Evaluate&) = default;
};

struct Block {
  Body body;
  friend bool operator==(const Block&, const Block&) = default;
};

struct If {
  Expr condition;
  Body body;
  Body otherwise;
  friend bool operator==(const If&, const If&) = default;
};

/// How many copies of a loop's body to ask for. A larger number is a count.
enum class Unroll : std::int8_t { never = -2, fully = -1, as_driver_likes = 0, once = 1 };
constexpr Unroll unroll_by(std::int64_t count) { return static_cast<Unroll>(count); }

/// `for (counter = begin; condition; counter op= step)`
struct LoopHeader {
  Expr counter;
  Expr begin;
  Expr condition;
  Expr step = 1;
  Op op = Op::add;
  Unroll unroll = Unroll::as_driver_likes;
  friend bool operator==(const LoopHeader&, const LoopHeader&) = default;
};

struct For : LoopHeader {
  Body body;
  friend bool operator==(const For&, const For&) = default;
};

/// Waits for the work-group, and orders its accesses to one space.
struct Barrier {
  Space space = Space::local;
  friend bool operator==(const Barrier&, const Barrier&) = default;
};

/// First in a body, it lets `a * b + c` there round once. Unlike `fma`, that is not slow where the processor has none.
struct Contract {
  friend bool operator==(const Contract&, const Contract&) = default;
};

/// Volatile inline assembly without operands. Instructions that have some are functions of a target's library.
struct Assembly {
  std::string text;
  friend bool operator==(const Assembly&, const Assembly&) = default;
};

/// One line. Its text does not count when trees are compared.
struct Comment {
  std::string text;
  friend bool operator==(const Comment& /*a*/, const Comment& /*b*/) { return true; }
};

struct Stmt {
  std::variant<Declare, LocalArray, Assign, Evaluate, Block, If, For, Barrier, Contract, Assembly, Comment> kind;

  template <std::movable Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  friend bool operator==(const Stmt&, const Stmt&) = default;
};

struct Parameter {
  Expr variable;
  bool is_restrict = false;
  friend bool operator==(const Parameter&, const Parameter&) = default;
};

/// A kernel, or a function that is never inlined and returns nothing.
struct Function {
  std::string name{};
  std::vector<std::string> comment{};
  std::vector<Parameter> parameters{};
  Body body{};
  bool is_kernel = true;
  std::int64_t group_size = 1;
  std::int64_t local_alignment = 128;  ///< Of the start of its local memory.
  std::vector<Expr> attributes{};

  Expr add_parameter(Type type, std::string label, bool is_restrict = false) {
    const Expr variable(Node{Op::parameter, type, {}, std::move(label), std::ssize(parameters)});
    parameters.push_back({variable, is_restrict});
    return variable;
  }
};

/// A function or a macro of a target's library, in OpenCL C.
struct Definition {
  std::string name;
  std::string source;
  std::vector<std::string> uses{};  ///< The names of others.
};

/// Gives nothing for a name that is OpenCL's own.
using Library = std::function<std::optional<Definition>(const std::string& name)>;

struct Module {
  std::string comment{};
  bool has_wide_indices = false;
  bool needs_double = false;
  /// Where a branch comes straight after a barrier, PoCL can send all work-items the way of the first. Its optimizer
  /// makes such places by moving conditions out of loops. Set, each barrier is followed by a store that cannot move.
  bool shields_barriers = false;
  std::vector<Definition> definitions{};  ///< Each after those that it uses.
  std::vector<Function> functions{};
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
