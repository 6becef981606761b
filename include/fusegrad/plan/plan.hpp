// A compiled step as plain data: all that the runtime needs, and all that a stub embeds.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/requirement.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/plan/target.hpp>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

/// Changes whenever a stub written for the previous value would be misread.
inline constexpr int format_version = 8;

struct Port {
  std::string name;
  TensorType type;
};

/// The names of the run-time sizes, in order.
inline std::vector<Size> names_in(std::span<const Port> inputs) {
  std::vector<Size> names;
  for (const Port& input : inputs) {
    for (const Size size : input.type.shape) add_names(size, names);
  }
  return names;
}

/// A buffer for intermediate tensors. Tensors whose live ranges do not overlap share it, so it must hold the largest.
/// If no tensor is assigned to it, it is an alias that a loop points at one buffer after another.
struct Scratch {
  std::vector<Size> tensor_bytes;
  std::string largest{};       ///< For messages, such as "relu, float32[batch, 256]".
  bool is_persistent = false;  ///< It holds results of the prologue, of fixed sizes, from call to call.

  [[nodiscard]] std::int64_t bytes(const SizeValues& sizes) const {
    std::int64_t most = 0;
    for (const Size tensor : tensor_bytes) most = std::max(most, tensor.at(sizes));
    return most;
  }
};

/// A way in which a step can fail.
struct Check {
  enum class Kind : std::uint8_t {
    range,   ///< An integer lies outside [0, limit).
    finite,  ///< A real is NaN, for which the value is 1, or infinite.
    update,  ///< An update would have stored such a real.
    flag,    ///< A boolean is true. `what` is the whole message.
    stall,   ///< A work-group has waited in vain for the others of its cluster.
  };

  std::string what;  ///< Such as "cross_entropy: label".
  Size limit{};
  Kind kind = Kind::range;

  friend bool operator==(const Check&, const Check&) = default;
};

/// The status buffer: 32-bit words, which are all zero until a step fails, and then stay until the host clears them.
///
/// Each step has an even `stamp` of its own. The first kernel to fail writes the stamp plus one, or the stamp itself if
/// it has failed in an update. A kernel updates state only while the first word is zero or its own step's stamp, so a
/// failed update stops later steps, and its own step does the same however its work-groups are timed.
struct Status {
  std::uint32_t stamp = 0;
  std::uint32_t check = 0;  ///< A position among the plan's checks.
  std::uint32_t low = 0;    ///< The value's two halves.
  std::uint32_t high = 0;
  std::uint32_t origin = 0;  ///< The runtime sets this if the check is that of another program, which gave an input.
};

struct Argument {
  enum class Role : std::uint8_t {
    input,
    output,
    state,
    scratch,
    status,
    stamp,
    size,
    offset,
    count,
    begin,
    end,
    stride
  };

  Role role = Role::input;
  /// Into the plan's list for the role. `status` and `stamp` have none, `size` counts through the names of the inputs'
  /// run-time sizes, `offset` through the launch's views, and the others have that of a loop. All from `stamp` on are
  /// cl_longs.
  std::size_t index = 0;

  friend auto operator<=>(const Argument&, const Argument&) = default;
};

/// One axis of a grid, cut into ceil(extent / tile) pieces.
struct Cut {
  Size extent;
  std::int64_t tile = 1;
};
using Grid = std::vector<Cut>;

/// Where a tensor lies within an argument of a launch.
struct View {
  std::size_t argument = 0;
  Size offset{};
  Size bytes{};
  Size step_bytes{};  ///< For the slice of a sequence. The launch's last argument is the step.
};

/// How to build and launch a kernel that a user has written.
struct UserLaunch {
  std::string source;
  Dims global{};
  Dims local{};
  Dims sizes{};    ///< They follow the launch's arguments.
  Dims cleared{};  ///< How many bytes must be zeros, in each of the last so many arguments.
};

/// A one-dimensional launch. Its tiles are those of all its grids; with none, it is skipped.
struct Launch {
  std::string kernel;
  std::vector<Argument> arguments;  ///< Never a tensor whose fixed size is zero. One may be empty in a call.
  std::vector<Grid> grids;
  std::int64_t group_size = 1;
  /// Set, the kernel loops over the tiles and any number of work-groups will do. Otherwise each tile needs one.
  bool loops_over_tiles = false;
  /// The prologue needs only state that the plan does not update, and runs only if that has been written since it last
  /// did. It runs before all other launches, even where it stands among those of a loop.
  bool in_prologue = false;
  /// So many work-groups wait for each other. There are then never more work-groups than compute units.
  std::int64_t cluster = 1;
  /// For each of the kernel's tensors, unless those simply are its first arguments.
  std::vector<View> views{};
  std::optional<UserLaunch> user{};  ///< It then takes only the kernel and the arguments from here.
};

inline std::int64_t tile_count(const Grid& grid, const SizeValues& sizes) {
  std::int64_t tiles = 1;
  for (const Cut& cut : grid) tiles *= (cut.extent.at(sizes) + cut.tile - 1) / cut.tile;
  return tiles;
}

/// Stages run in order. Work on the host between launches is one more alternative.
using Stage = std::variant<Launch>;

inline bool in_prologue(const Stage& stage) { return std::get<Launch>(stage).in_prologue; }

/// A state of a loop. `before` and `after` are scratch aliases.
struct Carry {
  Size bytes;
  Argument first;
  Argument last;
  std::size_t before = 0;
  std::size_t after = 0;
};

/// A tensor with a slice of `bytes` for each step. Kernels find that themselves, unless it is copied to or from the
/// scratch `slice` around each step.
struct Sequence {
  Size bytes;
  Argument whole;
  std::optional<std::size_t> slice{};
};

/// How many steps a launch may take, so that it ends long before a display's watchdog would end it.
struct Pace {
  std::int64_t steps = 1;
  Size rows = 1;
  std::int64_t usual_rows = 1;  ///< More get fewer steps.

  [[nodiscard]] std::int64_t steps_at(const SizeValues& sizes) const {
    return std::max<std::int64_t>(steps / std::max<std::int64_t>((rows.at(sizes) + usual_rows - 1) / usual_rows, 1), 1);
  }
};

/// A tenth of a second on a slow device, if a step takes these cycles at these sizes.
inline Pace pace_of(double cycles, Size rows, const SizeValues& sizes) {
  return {static_cast<std::int64_t>(1e8 / std::max(cycles, 1.0)), rows, std::max<std::int64_t>(rows.at(sizes), 1)};
}

/// The counters of two clusters lie this far apart.
inline constexpr std::int64_t counter_bytes = 128;

/// A run of stages that is repeated, or one launch whose kernel holds the loop.
///
/// A loop that has a reverse scan saves its states before every `stride`-th step, as checkpoints. The reverse scan goes
/// from the last checkpoint to the first, and recomputes the states of each segment between two checkpoints.
struct Loop {
  std::size_t first_stage = 0;
  std::size_t end_stage = 0;
  Size length;  ///< Of its sequences. Outputs are padded with zeros.
  /// The count, unless it is `given` in an int32. One outside [0, length] stands for 0, and a range check reports it.
  Size count;
  std::optional<Argument> given{};
  bool has_reverse = false;
  bool checkpoint = true;                 ///< Off, the stride is 1.
  std::int64_t steps_each = 1;            ///< If its body is a loop of so many steps, the stride counts those.
  bool backwards = false;                 ///< It takes its steps from the last to the first.
  std::optional<std::size_t> reverses{};  ///< An earlier loop, whose count and stride this one has.
  std::vector<Carry> carries{};
  std::vector<Sequence> inputs{};
  std::vector<Sequence> outputs{};
  /// Set if a kernel holds the loop, and then nothing is carried or copied for it. This is a scratch alias. It holds
  /// the checkpoints or, in a reverse scan, one segment, and takes `state_bytes` for each step.
  std::optional<std::size_t> tape{};
  Size state_bytes{};
  std::size_t pause = 0;  ///< Another alias for that kernel. It holds all its variables from one launch to the next.
  Size pause_bytes{};
  /// Set if one kernel takes the steps from `begin` up to `end`.
  std::optional<Pace> pace{};
  bool is_relayed = false;  ///< That kernel is instead launched with each `begin` up to and including the count.
  std::optional<std::size_t> counters{};   ///< A scratch buffer for that kernel's clusters, which must start at zero.
  std::optional<std::size_t> condition{};  ///< A carry of one boolean. A step that makes it false is the last.
};

struct Plan {
  Target target;
  std::string source;  ///< OpenCL C 1.2, to be built without options. Empty if no launch needs it.
  bool needs_double = false;
  std::vector<Requirement> requirements{};
  std::int64_t max_batch = std::numeric_limits<std::int64_t>::max();  ///< Beyond it, indices would overflow.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> states;
  std::vector<Scratch> scratch;
  std::vector<Check> checks;  ///< The same in all the plans of one step, as are the ports.
  std::vector<Stage> stages;
  std::vector<Loop> loops{};           ///< In the order in which they begin, each before those inside it.
  std::vector<std::size_t> updated{};  ///< The states that it writes.
  std::uint64_t prologue_key = 0;      ///< Among the plans of one step, equal keys stand for equal prologues.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
