// From the modules and loops of a step to one procedure. It does in code what the runtime does with a plan: it takes
// the tasks in order, repeats those of a loop, and delivers results and updates only if no check has failed.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/kernel/unroll.hpp>
#include <fusegrad/targets/common/drivers.hpp>
#include <fusegrad/targets/serial/arrays.hpp>
#include <fusegrad/targets/serial/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::serial {

class ProcedureLowering {
 public:
  /// The assembly is what `compile_serial` has made of the graph. `prefix` opens the names of the states.
  ProcedureLowering(const SerialBackend& backend, const ir::Graph& graph, const compiler::Assembly& assembly,
                    const std::string& prefix)
      : backend_(backend), graph_(graph), assembly_(assembly), out_(procedure_.body) {
    declare_parameters(prefix);
    for (const compiler::Piece& piece : assembly.pieces) {
      for (const compiler::Kernel& kernel : piece.module.kernels)
        stages_.push_back({&piece, &kernel, &kernel < piece.module.prologue().data() + piece.module.prologue().size()});
    }
  }

  /// The inputs are in alphabetical order.
  kir::Procedure lower() && {
    if (!backend_.is_cpu()) zero_ = out_.var(i32.as_volatile(), "zero", 0);
    procedure_.status = out_.array(i32, status_->text, {1}, 0, {0})[0];
    for (std::size_t i = 0; i < assembly_.loops.size(); ++i) counts_.push_back(out_.var(idx, numbered("count", i), 0));
    tapes_.resize(assembly_.loops.size());
    for (const Stage& stage : stages_) {
      if (stage.is_hoisted) procedure_.prologue.push_back({kir::Block{lower_stage(stage)}});
    }
    if (!is_cpp() && assembly_.pieces.size() == 1) find_consumers();
    lower_stages(0, stages_.size(), 0);
    commit();

    if (!is_cpp() && arrays_.bytes() > private_bytes) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("one row needs {} bytes of private memory, and a work-item may have {}", arrays_.bytes(),
                              private_bytes));
    }
    std::move(arrays_).declare(procedure_, is_cpp() ? stack_bytes : private_bytes,
                               backend_.is_cpu() ? 4 * std::max<std::int64_t>(backend_.target().vector_width, 2) : 0);
    kir::Unroller(backend_.unroll_budget()).run(procedure_.body);
    if (!is_cpp() && backend_.is_cpu()) shield_integers(procedure_.body);
    kir::Module module = procedure_.as_module();
    link(module, [&](const std::string& name) { return backend_.define(name); });
    procedure_.definitions = std::move(module.definitions);
    return std::move(procedure_);
  }

 private:
  using Role = plan::Argument::Role;
  using Life = Arrays::Life;

  static constexpr std::int64_t stack_bytes = 16 << 10;
  static constexpr std::int64_t private_bytes = 2 << 20;  ///< Much more would overflow the stack of a CPU's driver.
  /// A tensor of so few elements has an array of its own, which a compiler can then keep in registers.
  static constexpr std::int64_t few_elements = 256;
  static constexpr std::int64_t longest_tape = std::int64_t{1} << 26;

  struct Stage {
    const compiler::Piece* piece;
    const compiler::Kernel* kernel;
    bool is_hoisted;
    std::set<std::size_t> consumers{};  ///< If there are any, it is skipped unless one of these outputs is wanted.
  };

  [[nodiscard]] bool is_cpp() const { return backend_.language() == kir::Language::cpp; }

  void declare_parameters(const std::string& prefix) {
    compiler::NamePool names;
    const auto pointer = [&](const std::string& name, ElementType element, Space space, bool is_const) {
      return variable(memory_type(element).pointer(space, is_const), names.take(name));
    };
    for (const ir::Value& state : assembly_.states) {
      const Expr own = pointer(prefix + compiler::name_of_leaf(*state), state->element(),
                               is_cpp() ? Space::thread : Space::global, !is_cpp());
      procedure_.states.push_back({given_[assembly_.place_of(*state)] = own, true});
    }
    std::vector<ir::Value> inputs = assembly_.inputs;
    std::ranges::sort(inputs, {}, [](const ir::Value& x) { return x->as<ir::op::Input>()->name; });
    for (const ir::Value& input : inputs) {
      const Expr own = pointer(compiler::name_of_leaf(*input), input->element(), Space::thread, true);
      procedure_.inputs.push_back({given_[assembly_.place_of(*input)] = own});
    }
    for (const ir::Value& output : graph_.outputs)
      procedure_.outputs.push_back(
          {pointer(numbered("out", procedure_.outputs.size()), output->element(), Space::thread, false)});
  }

  Expr array_at(plan::Argument place, const TensorType& type) {
    const auto given = given_.find(place);
    return given != given_.end() ? given->second : arrays_.at(place, type);
  }
  Expr array_at(plan::Argument leaf) { return array_at(leaf, assembly_.type_at(leaf)); }

  Expr array_of(const compiler::Piece& piece, compiler::Tensor tensor) {
    const plan::Argument own = piece.module.buffers.at(tensor);
    const bool is_hoisted = piece.module.hoisted.contains(tensor);
    if (own.role != Role::scratch || (!is_hoisted && !tensor->count().at_most(few_elements)))
      return array_at(piece.wiring.at(own), tensor->type);
    Expr& array = unshared_[{&piece, tensor}];
    if (!array) {
      array = arrays_.add(numbered("tmp", unshared_.size() - 1), tensor->element(), tensor->count().number(),
                          is_hoisted ? Life::object : Life::call);
    }
    return array;
  }

  /// A caller in OpenCL C passes null for an output that it does not want. Checks are always wanted.
  void find_consumers() {
    const compiler::Module& module = assembly_.pieces[0].module;
    const std::size_t always = graph_.outputs.size();
    ir::NodeMap<std::set<std::size_t>> needed_by;
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) needed_by[module.graph.outputs[i].get()] = {i};
    for (Stage& stage : std::views::reverse(stages_)) {
      const compiler::Kernel& kernel = *stage.kernel;
      if (kernel.any_value(std::mem_fn(&Instruction::is<tile::Check>))) stage.consumers.insert(always);
      for (const compiler::Tensor tensor : kernel.tensors) {
        if (kernel.writes(tensor)) stage.consumers.insert(needed_by[tensor].begin(), needed_by[tensor].end());
      }
      for (const compiler::Tensor tensor : kernel.tensors)
        needed_by[tensor].insert(stage.consumers.begin(), stage.consumers.end());
      if (stage.consumers.contains(always) || stage.consumers.size() == always) stage.consumers.clear();
    }
  }

  [[nodiscard]] Expr is_wanted(std::size_t output) const {
    return is_cpp() ? Expr(true) : ne(procedure_.outputs[output].variable, 0);
  }

  /// Makes each task load its weights itself. An optimizer would share those loads with other tasks, or move them in
  /// front of the caller's loop, and then spill them all.
  void hide_weights(Context& context) const {
    Expr offset;
    for (std::size_t i = 0; i < context.buffers.size(); ++i) {
      Expr& buffer = context.buffers[i];
      if (buffer.type().space != Space::global) continue;
      if (!offset) offset = context.out.let(idx, "offset", zero_);
      buffer = context.out.let(numbered("weights", i), buffer + offset);
    }
  }

  kir::Body lower_stage(const Stage& stage) {
    const compiler::Module& module = stage.piece->module;
    const compiler::TensorNames& names = names_.try_emplace(stage.piece, module).first->second;
    const Task& task = stage.kernel->tasks.at(0);
    kir::Function function;
    Context context(backend_, module, names, *stage.kernel, function);
    for (const compiler::Tensor tensor : stage.kernel->tensors)
      context.buffers.push_back(array_of(*stage.piece, tensor));
    context.status = {status_, 0};
    procedure_.needs_double |=
        stage.kernel->any_value([](const Instruction& x) { return x.element == ElementType::float64; });

    context.out.comment(compiler::name_of(task));
    if (zero_) hide_weights(context);
    if (task.domain.schedule == Schedule::matmul) {
      backend_.lower_matmul(context, task);
      return std::move(function.body);
    }
    if (task.domain.schedule != Schedule::pointwise) {
      context.out.bind(var::k_begin(), 0);
      context.out.bind(var::k_end(), targets::lower(task.domain.k));
    }
    backend_.lower_elementwise(context, task);
    drop_calls(function.body, "PREFETCH");  // all is small, and in the cache
    return std::move(function.body);
  }

  void add_stage(const Stage& stage) {
    if (stage.is_hoisted) return;
    Expr wanted;
    for (const std::size_t output : stage.consumers) wanted = wanted ? wanted || is_wanted(output) : is_wanted(output);
    const auto scope = wanted ? out_.when(wanted) : out_.block();
    out_.body() = lower_stage(stage);
  }

  /// The loops among these stages are found from `first_loop` on.
  void lower_stages(std::size_t stage, std::size_t end, std::size_t first_loop) {
    const std::vector<plan::Loop>& loops = assembly_.loops;
    for (std::size_t index = first_loop; index < loops.size() && loops[index].first_stage < end; ++index) {
      if (loops[index].first_stage < stage) continue;  // it was inside the one before
      while (stage < loops[index].first_stage) add_stage(stages_[stage++]);
      lower_loop(index);
      stage = loops[index].end_stage;
    }
    while (stage < end) add_stage(stages_[stage++]);
  }

  void copy(const Expr& from, const Expr& to, const TensorType& type) {
    const Size count = element_count(type.shape);
    if (count == 0) return;
    const std::int64_t most = backend_.target().vector_width / (bytes_of(type.element) == 8 ? 2 : 1);
    const Vector vector{Axis::n, floor_pow2(std::min(most, count.number()))};
    procedure_.needs_double |= type.element == ElementType::float64;
    VectorLoop::serial(vector, count, 0, count.number()).emit(out_, [&](Vector own) {
      out_.store(address(to, var::n()), vload(address(from, var::n()), own.width));
    });
  }

  [[nodiscard]] const TensorType& scratch_type(std::size_t leaf) const {
    return assembly_.type_at({Role::scratch, leaf});
  }
  [[nodiscard]] std::int64_t scratch_count(std::size_t leaf) const {
    return element_count(scratch_type(leaf).shape).number();
  }
  Expr scratch(std::size_t leaf) { return array_at({Role::scratch, leaf}); }

  void load_slices(const plan::Loop& loop, const Expr& step) {
    for (const plan::Sequence& input : loop.inputs) {
      const std::size_t slice = input.slice.value_or(0);
      copy(array_at(input.whole) + step * scratch_count(slice), scratch(slice), scratch_type(slice));
    }
  }

  /// A loop that has a reverse keeps its states at every step.
  void record_states(std::size_t index, const Expr& step) {
    const plan::Loop& loop = assembly_.loops[index];
    const std::int64_t steps = (loop.given ? loop.length : loop.count).number();
    for (const plan::Carry& carry : loop.carries) {
      const std::int64_t count = scratch_count(carry.before);
      if (steps > longest_tape / std::max<std::int64_t>(count, 1)) {
        throw Error(ErrorCode::unsupported,
                    fmt::format("a gradient through a loop keeps the states of all steps, and this loop may take {}: "
                                "bound its count by a constant, as in fg::minimum(count, 100)",
                                steps));
      }
      const TensorType& type = scratch_type(carry.before);
      copy(scratch(carry.before),
           tapes_[index].emplace_back(arrays_.add("tape", type.element, steps * count)) + step * count, type);
    }
  }

  void restore_states(std::size_t forward, const Expr& step) {
    const plan::Loop& loop = assembly_.loops[forward];
    for (std::size_t i = 0; const plan::Carry& carry : loop.carries)
      copy(tapes_[forward][i++] + step * scratch_count(carry.before), scratch(carry.before),
           scratch_type(carry.before));
    load_slices(loop, step);
  }

  Expr count_of(const plan::Loop& loop) {
    if (loop.reverses) return counts_[*loop.reverses];
    if (!loop.given) return targets::lower(loop.count);
    const Expr count = array_at(*loop.given)[0];
    return select(count < 0 || count > targets::lower(loop.length), 0, count);
  }

  void lower_loop(std::size_t index) {
    const plan::Loop& loop = assembly_.loops[index];
    const Expr& count = counts_[index];
    out_.comment(loop.reverses ? "reverse loop" : "loop");
    out_.assign(count, count_of(loop));
    for (const plan::Carry& carry : loop.carries)
      copy(array_at(carry.first), scratch(carry.before), scratch_type(carry.before));
    {
      const auto taken = out_.loop(variable(idx, numbered("taken", index)), 0, count, 1, Unroll::never);
      const Expr step = loop.reverses ? count - 1 - taken : Expr(taken);
      if (loop.has_reverse) record_states(index, step);
      if (loop.reverses) restore_states(*loop.reverses, step);
      take_step(index, step);
      if (loop.condition) {
        const auto ends = out_.when(eq(scratch(loop.carries[*loop.condition].before)[0], 0));
        out_.assign(count, taken + 1);
      }
    }
    for (const plan::Carry& carry : loop.carries)
      copy(scratch(carry.before), array_at(carry.last), scratch_type(carry.before));
    for (const plan::Sequence& output : loop.outputs) {
      const std::int64_t each = scratch_count(output.slice.value_or(0));
      const auto n = out_.loop(var::n(), count * each, targets::lower(loop.length * each));
      out_.assign(array_at(output.whole)[n], 0);
    }
  }

  void take_step(std::size_t index, const Expr& step) {
    const plan::Loop& loop = assembly_.loops[index];
    load_slices(loop, step);
    lower_stages(loop.first_stage, loop.end_stage, index + 1);
    for (const plan::Sequence& output : loop.outputs) {
      const std::size_t slice = output.slice.value_or(0);
      copy(scratch(slice), array_at(output.whole) + step * scratch_count(slice), scratch_type(slice));
    }
    for (const plan::Carry& carry : loop.carries) {
      const TensorType& type = scratch_type(carry.before);
      copy(array_at({Role::scratch, carry.after}, type), scratch(carry.before), type);
    }
  }

  /// All inputs have been read by now, so an output may lie where one of them does.
  void commit() {
    const auto healthy = out_.when(assembly_.checks().empty() ? true : eq(procedure_.status, 0));
    std::size_t result = 0;
    for (const ir::Value& output : graph_.outputs) {
      const auto wanted = out_.when(is_wanted(result));
      copy(array_at({Role::output, result}, output->type), procedure_.outputs[result].variable, output->type);
      ++result;
    }
    for (const ir::Update& update : graph_.updates) {
      const TensorType& type = update.state->type;
      copy(array_at({Role::output, result++}, type), array_at(assembly_.place_of(*update.state)), type);
    }
  }

  const SerialBackend& backend_;
  const ir::Graph& graph_;
  const compiler::Assembly& assembly_;
  kir::Procedure procedure_;
  Builder out_;
  std::vector<Stage> stages_;
  Arrays arrays_;
  std::map<plan::Argument, Expr> given_;  ///< The parameters for inputs and states.
  std::map<std::pair<const compiler::Piece*, compiler::Tensor>, Expr> unshared_;
  std::map<const compiler::Piece*, compiler::TensorNames> names_;
  Expr status_ = variable(i32.pointer(Space::thread), "status");
  Expr zero_;                             ///< On a GPU, a volatile variable.
  std::vector<Expr> counts_;              ///< The steps that each loop has taken.
  std::vector<std::vector<Expr>> tapes_;  ///< For each loop that has a reverse, one for each state.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::serial
