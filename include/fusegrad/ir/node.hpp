// The untyped graph. Nodes never change, and building one never merges or simplifies: identity is the node.
#pragma once

#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/ir/origin.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

struct Node;
struct UserKernel;

/// A handle that keeps a node, and so all that it is computed from, alive. Equal handles name the same node.
class Value {
 public:
  Value() = default;
  explicit Value(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  const Node& operator*() const { return *node_; }
  [[nodiscard]] const Node* get() const { return node_.get(); }

  friend bool operator==(const Value&, const Value&) = default;

 private:
  friend struct Node;
  std::shared_ptr<const Node> node_;
};

/// One element on the host: a double for the real types, an integer for the others.
using Scalar = std::variant<double, std::int64_t>;

/// What a derivative rule gets to see. `seed` has the shape of `result`.
struct Chain {
  Value seed;
  Value result;
  std::span<const Value> operands;
};

/// All there is to know about an elementwise function. Operands have one shape and one element type.
struct Elementwise {
  std::string name;
  /// An OpenCL C expression in `{0}`, `{1}`..., valid for scalars and vectors. `{T}` is the operands' type and `{U}`
  /// the unsigned type of its width; `{N}` is the number of lanes, or nothing. Empty if the function does not take such
  /// operands. Booleans are 0 or 1.
  std::string opencl_real{};
  std::string opencl_integer{};
  /// The same on the host. The caller wraps an integer result to its element type.
  std::function<double(std::span<const double>)> host_real{};
  std::function<std::int64_t(std::span<const std::int64_t>)> host_integer{};
  /// `seed` times the partial derivative in one operand, or no value where that is zero. The Jacobian is diagonal, so
  /// this serves both directions. Unset, the function is piecewise constant.
  std::function<Value(const Chain&, std::size_t operand)> derivative{};
  /// The result is a boolean.
  bool predicate = false;
  /// A few instructions that round alike wherever they stand, so that the compiler may compute the value twice.
  bool cheap = false;
};

enum class Reduction : std::uint8_t {
  sum,
  prod,
  max,
  min,
  median,  ///< The lower of two middle values; NaN if there is one.
};

constexpr bool needs_an_element(Reduction kind) { return kind != Reduction::sum && kind != Reduction::prod; }

/// How finely a scatter must add up floats.
enum class Grain : std::uint8_t {
  fine,  ///< Each result is as good as a running sum of its own terms.
  /// Quicker on a GPU: with n terms along the axis, a result may lose what lies 60 - log2 n bits below the largest term
  /// that has the same position on the axes before it. A term that is not finite may make NaN of all those results.
  coarse,
};

/// Each split of a reduction takes the smallest multiple of this many terms with which the splits cover them all.
inline constexpr std::int64_t share_unit = 32;

/// One step of a loop: a graph whose only inputs are its arguments. Argument i stands for operand i + 1 of the loop.
struct Body {
  /// The states, which start as their operands; slices along the first axis of sequences; then invariants.
  std::vector<Value> arguments{};
  std::vector<Value> results{};  ///< The next states, then the outputs of the step.
  std::size_t states = 0;
  std::size_t sequences = 0;
};

/// The primitives. ir/build.hpp has their shape rules.
namespace op {

struct Input {
  std::string name;
};
struct State {
  std::shared_ptr<detail::Cell> cell;
};
/// One value at every position.
struct Constant {
  Scalar value;
};
/// 0, 1, 2... along its only axis.
struct Iota {};
/// A size as a scalar.
struct SizeOf {
  Size size;
};

struct Map {
  std::shared_ptr<const Elementwise> function;
};
/// Operands: a condition, the value where it holds, and the value where it does not.
struct Select {};
/// Reals go to integers towards zero, saturating, with NaN as 0. Integers wrap. Whatever is not 0 is true.
struct Cast {};
/// The same bits as another type of their size.
struct Bitcast {};

struct Reshape {};
/// Axis i of the result is axis `order[i]` of the operand.
struct Transpose {
  std::vector<std::size_t> order;
};
/// Stretches axes of size 1. The rank stays.
struct Broadcast {};
struct Slice {
  std::size_t axis;
  Size start;
};
struct Flip {
  std::size_t axis;
};
/// Sliding windows. The axis becomes two, and element [i, j] of those is element `i * stride + j * dilation` of it.
struct Window {
  std::size_t axis;
  std::int64_t stride;
  std::int64_t dilation;
};
struct Concat {
  std::size_t axis;
};

/// Reduces the axes [first, last) to size 1. With several splits, which only the compiler asks for, the result has a
/// new leading axis of partial results, each over a share of the reduced elements.
struct Reduce {
  Reduction kind;
  std::size_t first;
  std::size_t last;
  std::int64_t splits = 1;
  bool in_matmul = false;  ///< The compiler's mark on the sum of a matmul's operand that the matmul is to compute.
};
/// [..., m, k] times [..., k, n], with equal leading axes. Splits are as for Reduce.
struct Matmul {
  std::int64_t splits = 1;
};

/// Running sums that include each element. With several splits each one starts from zero, and a second operand, shaped
/// like the result of such a Reduce, is added to it.
struct Cumsum {
  std::size_t axis;
  std::int64_t splits = 1;
};
/// Operands: bytes, and a start for each. It adds to each start how many equal bytes come before along the last axis.
struct RadixRank {};

/// Operands: a tensor, and for each element of the result its position along the axis. Positions outside the axis are
/// taken as some position inside it, here and in Scatter: a Check reports them.
struct Gather {
  std::size_t axis;
  Grain grain = Grain::fine;  ///< For its gradient.
};
/// Operands: positions along the result's axis, and values of the same shape, which are reduced at those positions.
struct Scatter {
  Reduction kind;
  std::size_t axis;
  Grain grain = Grain::fine;
  /// Only the compiler sets this: the values replace those elements of a third operand, and agree where they meet.
  bool assigns = false;
  /// Each position gets exactly one value, so the result needs neither clearing nor atomics.
  bool permutes = false;
};

/// Only the compiler makes this. Operands come in fours: a matrix, an order of its rows, and where in that order each
/// segment begins and ends. Row i of the result sums segment i of all of them. No segment reaches outside its order.
struct SegmentSum {};

/// Its operand, or the step fails: integers must lie in [0, limit), booleans be false, and reals be finite. Never
/// simplified away.
struct Check {
  std::string what;
  Size limit{};
  std::string place{};  ///< Such as "model.cpp:12: ", or nothing. It opens the message.
};
/// Its first operand, differentiated as a function of the others by `rule`, which returns a gradient (or no value) for
/// each of those. With no other operands it stops the gradient.
struct Custom {
  std::string name;
  std::function<std::vector<Value>(const Chain&)> rule;
  /// The result's tangent, from one (or no value) for each of the others. Unset, forward mode transposes `rule`.
  std::function<Value(const Value& result, std::span<const Value> operands, std::span<const Value> tangents)> forward{};
};
/// Its first operand. A step that holds the node also folds the second into `state`, as a running statistic is kept.
struct Track {
  Value state;
  std::function<Value(const Value& old, const Value& seen)> fold;
  /// The input of the batch norm that made this node. What lies between the two computes the batch's statistics.
  const Node* source = nullptr;
  bool per_rank = false;          ///< Whether each rank takes those statistics from its own shard.
  std::uint64_t serial = ++made;  ///< Several nodes fold into one state in the order in which they were made.

  static inline std::atomic<std::uint64_t> made = 0;
};

/// Runs its body as often as its first operand says, or not at all if that lies outside [0, length].
struct Loop {
  std::shared_ptr<const Body> body{};
  Size length{};                                ///< Of its sequences and outputs.
  bool checkpoint = true;                       ///< Whether a ReverseLoop computes most states again.
  std::int64_t budget = std::int64_t{1} << 29;  ///< The bytes that it may keep for all its steps, to save time.
  std::optional<std::size_t>
      condition{};  ///< A boolean scalar among its states. A step that makes it false is the last.
  // Only the compiler sets these two.
  bool backwards = false;       ///< It takes its steps from the last to the first.
  std::int64_t steps_each = 1;  ///< Its body is a segment of so many steps, and so needs fewer checkpoints.
};
/// Reverse mode for the Loop that is its first operand. It takes the same steps, last to first, and its body also sees
/// the arguments that the other had at each. Its states are adjoints of states, then sums of gradients in invariants.
struct ReverseLoop {
  std::shared_ptr<const Body> body{};
  std::vector<std::size_t> gradients{};  ///< For each result, the Loop's argument in which it is the gradient.
  std::vector<std::size_t> seeded{};     ///< For each sequence, the Loop's result for which it is the seed.
};
/// See ir/user_kernel.hpp.
struct Kernel {
  std::shared_ptr<const UserKernel> definition;
};
/// A result of a Kernel. Or the last value of a state of a Loop or a ReverseLoop, or one output of all its steps, with
/// zeros for those not taken.
struct Result {
  std::size_t index;
};

}  // namespace op

using Operation =
    std::variant<op::Input, op::State, op::Constant, op::Iota, op::SizeOf, op::Map, op::Select, op::Cast, op::Bitcast,
                 op::Reshape, op::Transpose, op::Broadcast, op::Slice, op::Flip, op::Window, op::Concat, op::Reduce,
                 op::Matmul, op::Cumsum, op::Gather, op::Scatter, op::Check, op::Custom, op::Track, op::Loop,
                 op::ReverseLoop, op::Result, op::SegmentSum, op::Kernel, op::RadixRank>;

struct Node : detail::Pinned {
  FUSEGRAD_FUNC Node(Operation what, std::vector<Value> from, TensorType result);
  /// Frees a chain of any length without recursion.
  FUSEGRAD_FUNC ~Node();

  template <std::convertible_to<Operation> Op>
  [[nodiscard]] const Op* as() const {
    return std::get_if<Op>(&operation);
  }
  template <std::convertible_to<Operation>... Ops>
  [[nodiscard]] bool is() const {
    return (std::holds_alternative<Ops>(operation) || ...);
  }

  [[nodiscard]] const Dims& shape() const { return type.shape; }
  [[nodiscard]] std::size_t rank() const { return type.shape.size(); }
  [[nodiscard]] ElementType element() const { return type.element; }
  [[nodiscard]] Size count() const { return element_count(type.shape); }
  /// Null unless this is a Loop or a ReverseLoop. Those have a real scalar's type, and no value.
  [[nodiscard]] const Body* body() const {
    if (const auto* loop = as<op::Loop>()) return loop->body.get();
    return is<op::ReverseLoop>() ? as<op::ReverseLoop>()->body.get() : nullptr;
  }

  /// Whether Result nodes give its values.
  [[nodiscard]] bool has_results() const { return is<op::Loop, op::ReverseLoop, op::Kernel>(); }

  Operation operation;
  mutable std::vector<Value> operands;  // mutable for the destructor alone
  TensorType type;
  Origin origin = OriginScope::current();
  std::uint64_t serial = ++made;  ///< The order in which nodes were made.

  static inline std::atomic<std::uint64_t> made = 0;
};

/// A node as given, unchecked. The functions of ir/build.hpp check.
FUSEGRAD_FUNC Value make(Operation operation, std::vector<Value> operands, TensorType type);

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/ir/node-inl.hpp>
#endif
