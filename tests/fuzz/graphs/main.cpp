// Compares the kernels of random graphs with the host's interpreter, on each target and at each precision of the
// device. docs/reliability.md has the commands.
#include <CLI/CLI.hpp>
#include <set>

#include "generator.hpp"
#include "shrink.hpp"
#include "trial.hpp"

namespace random_graphs {
namespace {

/// Graphs in one program. They share a batch and the forms, so a seed needs no other to be run again.
constexpr std::uint64_t pack_size = 4;

struct Request {
  std::uint64_t first = 0;
  std::uint64_t count = pack_size;
  std::uint64_t unfused_every = 1;
  std::optional<fg::TargetKind> target;
  bool deep = false;
  bool loops = false;
  bool programs = false;
  int trials = 150;
  Fault fault = Fault::none;
  bool census = false;
  bool source = false;
  Product product = Product::program;
  std::string compiler = "c++ -O2 -march=native";
};

std::int64_t batch_of(std::uint64_t pack) {
  return Dice(pack).pick({0, 1, 2, 3, 5, 7, 15, 16, 17, 31, 33, 37, 63, 64, 65, 127, 129, 257});
}

fg::SizeValues sizes_of(std::uint64_t pack, const Request& request) {
  fg::SizeValues sizes = batch_of(pack);
  if (!request.programs) return sizes;
  Dice dice(pack + 1);
  for (const char* name : {"p", "q"})
    sizes.set(Size::named(name), dice.pick({0, 1, 2, 3, 4, 5, 6, 9, 16, 17, 31, 40, 65, 130}));
  return sizes;
}

/// A header gets one of its widths. A function takes the two targets in turn.
Form serial_form_of(std::uint64_t pack, const Request& request) {
  const fg::TargetKind target = request.target.value_or(pack % 2 == 0 ? fg::TargetKind::cpu : fg::TargetKind::gpu);
  const int lanes = std::array{4, 16, 1, 8}.at(pack % 4);
  return {.options = {.target = target},
          .fault = request.fault,
          .product = request.product,
          .compiler = fmt::format("{} -Wno-psabi -DFUSEGRAD_LANES={}", request.compiler, lanes)};
}

std::vector<Form> forms_of(std::uint64_t pack, const fg::Device& device, const Request& request) {
  using enum fg::Precision;
  if (request.product != Product::program) return {serial_form_of(pack, request)};
  Dice dice(~pack);
  const auto any = dice.pick<std::int64_t>({std::max<std::int64_t>(batch_of(pack), 1), 1, 128, 3000, 30000});
  const std::int64_t tuned = request.deep ? 30000 : any;
  const std::initializer_list<std::int64_t> local_bytes{0, 16384, 32768, 65536};
  const Form cpu{{.batch = tuned, .target = fg::TargetKind::cpu}, dice.pick({0, 0, 4, 8}), dice.pick(local_bytes)};
  Form gpu{{.batch = tuned, .target = fg::TargetKind::gpu}, 0, dice.pick(local_bytes)};
  gpu.options.max_group_size = dice.pick({1024, 256, 256, 256, 64, 48, 16, 1});
  std::vector<Form> forms;
  for (const fg::TargetKind kind : std::set{device.target().kind, fg::TargetKind::gpu}) {
    Form form = kind == cpu.options.target   ? cpu
                : kind == gpu.options.target ? gpu
                                             : Form{{.batch = tuned, .target = kind}};
    form.fault = request.fault;
    if (request.programs)
      form.options.sizes = {fg::dyn_dim<"p"> = dice.pick({1, 20, 128, 700}),
                            fg::dyn_dim<"q"> = dice.pick({3, 64, 300})};
    if (request.deep && pack % 2 == 0) form.argument_bytes = 256;
    if (request.target.value_or(kind) != kind) continue;
    for (const fg::Precision precision : {fp32, tf32, bf16}) {
      if (precision == fp32 || kind == fg::TargetKind::nvidia) forms.emplace_back(form).options.precision = precision;
    }
    if (request.unfused_every != 0 && pack % request.unfused_every == 0) forms.emplace_back(form).options.fuse = false;
  }
  return forms;
}

/// A function and a header have all their memory beforehand, and refuse a step that needs too much of it.
bool needs_too_much_memory(const Miss& miss) {
  return std::ranges::any_of(std::array{"bytes of private memory", "keeps the states of all steps"},
                             [&](const char* words) { return miss.words.find(words) != std::string::npos; });
}

class Campaign {
 public:
  explicit Campaign(Request request) : request_(std::move(request)) {}

  int run() {
    const std::uint64_t end = request_.first + request_.count;
    for (std::uint64_t seed = request_.first; seed < end && (failures_ == 0 || request_.fault == Fault::none);) {
      const std::uint64_t pack = seed / pack_size;
      Sample packed{.sizes = sizes_of(pack, request_)};
      const std::uint64_t first = seed;
      for (; seed < end && seed / pack_size == pack; ++seed) {
        const Sample sample = request_.deep ? Generator(seed, packed.sizes).make_deep()
                                            : Generator(seed, packed.sizes).make(request_.loops);
        if (!suits_device(sample)) continue;
        packed.add(sample);
        ++graphs_;
      }
      const std::string name = fmt::format("seeds {} to {}, {}", first, seed - 1, to_string(packed.sizes));
      fmt::print(stderr, "{}\n", name);
      if (packed.results().empty()) continue;
      request_.census ? count(packed.finished(), pack) : test(packed.finished(), pack, name);
    }
    for (const auto& [what, packs] : census_) fmt::print("{}: {}\n", what, packs);
    fmt::print("{} graphs in {} programs on {}: {} failed. Of {} results, {:.1f}% were held to 1 part in 1000\n",
               graphs_, programs_, device_.name(), failures_, elements_,
               100 * static_cast<double>(sharp_) / static_cast<double>(std::max<std::int64_t>(elements_, 1)));
    return failures_ == 0 ? 0 : 1;
  }

 private:
  [[nodiscard]] bool suits_device(const Sample& sample) const {
    const auto is_double = [](const Value& x) { return x->element() == ElementType::float64; };
    bool has_kernel = false;
    ir::for_each_node(ir::topological_order(sample.graph),
                      [&](const ir::Node& x) { has_kernel |= x.is<ir::op::Kernel>(); });
    if (has_kernel && request_.product != Product::program) return false;
    return device_.supports_double() || std::ranges::none_of(ir::topological_order(sample.graph), is_double);
  }

  void test(const Sample& sample, std::uint64_t pack, const std::string& name) {
    std::map<fg::Precision, Oracle> oracles;
    for (const Form& form : forms_of(pack, device_, request_)) {
      Oracle& oracle = oracles.try_emplace(form.options.precision, sample, form.options.precision).first->second;
      ++programs_;
      if (const std::optional<Miss> miss = first_miss(device_, sample, form, oracle)) {
        if (needs_too_much_memory(*miss)) {
          fmt::print("too large for one thread: {}\n", name);
          break;
        }
        fmt::print("FAILED: {} ({}): result {} {}\n", name, form.words(), miss->result, miss->words);
        ++failures_;
        shrink(sample, form, miss->result);
        break;
      }
    }
    if (const auto exact = oracles.find(fg::Precision::fp32); exact != oracles.end()) {
      const auto [elements, sharp] = exact->second.sharpness();
      elements_ += elements;
      sharp_ += sharp;
    }
  }

  void shrink(const Sample& sample, const Form& form, std::size_t wrong) const {
    std::fflush(stdout);
    if (request_.trials == 0) return;
    std::string words;
    const auto fails = [&](const Sample& smaller) {
      Oracle oracle(smaller, form.options.precision);
      const std::optional<Miss> miss = first_miss(device_, smaller, form, oracle);
      if (miss) words = fmt::format(", where result {} {}", miss->result, miss->words);
      return miss.has_value();
    };
    const ir::Graph graph = Shrinker(sample, fails, request_.trials).smallest(wrong).finished().graph;
    fmt::print("shrunk from {} nodes to {}{}\n{}\n", ir::topological_order(sample.graph).size(),
               ir::topological_order(graph).size(), words, ir::to_string(graph));
    if (request_.source) fmt::print("{}", printed(fg::Stage::source, graph, form));
    std::fflush(stdout);
  }

  [[nodiscard]] std::string printed(fg::Stage stage, const ir::Graph& graph, const Form& form) const {
    return fg::pipeline::print(stage, graph, form.narrowed(device_.target(form.options)), form.options);
  }

  /// Which primitives and schedules a pack has. Nothing is built.
  void count(const Sample& sample, std::uint64_t pack) {
    std::set<std::string> seen;
    for (const Value& value : ir::topological_order(sample.graph)) seen.insert(ir::name_of(value->operation));
    for (const Form& form : forms_of(pack, device_, request_)) {
      const std::string tiles = printed(fg::Stage::tiles, sample.graph, form);
      for (const std::string_view mark : {", pointwise:", ", reduction:", ", scan:", ", matmul:", ", attention:",
                                          "  fused MLP:", ": a loop in a kernel", ": a loop in stages"}) {
        if (tiles.find(mark) != std::string::npos) seen.insert(fmt::format("schedule{}", mark.substr(1)));
      }
    }
    for (const std::string& what : seen) ++census_[what];
  }

  Request request_;
  fg::Device device_ = fg::Device::best();
  std::uint64_t graphs_ = 0;
  std::int64_t programs_ = 0;
  std::int64_t failures_ = 0;
  std::int64_t elements_ = 0;
  std::int64_t sharp_ = 0;
  std::map<std::string, int> census_;
};

int run(int argc, char** argv) {
  using enum Fault;
  using enum fg::TargetKind;
  const std::map<std::string, Fault> faults{
      {"inexact", inexact}, {"last_term", last_term}, {"tie", tie}, {"early", early}, {"shared", shared}};
  const std::map<std::string, fg::TargetKind> targets{{"cpu", cpu}, {"gpu", gpu}, {"nvidia", nvidia}};
  Request request;
  CLI::App app("Compares the kernels of random graphs with the host's interpreter");
  app.add_option("first", request.first, "The first seed");
  app.add_option("count", request.count, "The number of graphs");
  app.add_option("--unfused-every", request.unfused_every, "Also run every Nth program without fusion; 0 for none");
  app.add_option("--target", request.target, "Test only this target")->transform(CLI::CheckedTransformer(targets));
  app.add_option("--as", request.product, "Make each step into this, instead of a program")
      ->transform(CLI::CheckedTransformer(
          std::map<std::string, Product>{{"function", Product::function}, {"cpp", Product::cpp}}));
  app.add_option("--compiler", request.compiler, "The command that compiles a C++ header");
  app.add_flag("--loops", request.loops, "Start each graph with a recurrent cell or a stencil");
  app.add_flag("--programs", request.programs, "Add named run-time sizes, while_loop, vmap and users' kernels");
  app.add_flag("--deep", request.deep, "Generate only networks that need several fused MLP kernels");
  app.add_option("--trials", request.trials, "The maximum number of programs to build while shrinking a failure");
  app.add_option("--plant", request.fault, "Inject this fault, to check that it is detected")
      ->transform(CLI::CheckedTransformer(faults));
  app.add_flag("--source", request.source, "Also print the kernels of a failing graph");
  app.add_flag("--census", request.census, "Run nothing, and count the programs that use each primitive and schedule");
  CLI11_PARSE(app, argc, argv);
  return Campaign(request).run();
}

}  // namespace
}  // namespace random_graphs

int main(int argc, char** argv) try { return random_graphs::run(argc, argv); } catch (const std::exception& error) {
  std::fputs((std::string(error.what()) + "\n").c_str(), stderr);
  return 2;
}
