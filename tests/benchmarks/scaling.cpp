// How the host's time and memory grow with a graph or a file ten times as large. It needs no device.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/idx.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/language.hpp>
#include <fusegrad/program/generate.hpp>

namespace {

namespace fg = fusegrad;

const std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("fusegrad-{}", getpid());

struct Case {
  std::string name;
  int usual;
  std::function<void(int size)> work;
  std::function<void(int size)> write = [](int) {};
};

template <int width>
struct Residual {
  BOOST_HANA_DEFINE_STRUCT(Residual, (fg::nn::LayerNorm<width>, norm), (fg::nn::Linear<width, width>, linear));
};

/// From the model to the plan of its step with Adam.
template <int width>
Case layers(const fg::Target& target) {
  return {fmt::format("layers of {}, {}", width, name_of(target.kind)), 200, [target](int count) {
            const std::vector<Residual<width>> net(static_cast<std::size_t>(count));
            fg::Tensor<fg::Shape<fg::dyn, width>> x = fg::Input<"x", fg::Shape<fg::dyn, width>>();
            for (const auto& layer : net) x = x + fg::relu(layer.linear(layer.norm(x)));
            fg::pipeline::generate(fg::graph_of(fg::minimize(fg::mean(x * x), net, fg::Adam{})), target, {});
          }};
}

fg::HostArray floats(int count) { return fg::HostArray::of(std::vector<float>(count), {count}); }

void write_tensors(int count, int each) {
  fg::Safetensors contents;
  for (int i = 0; i < count; ++i) contents.tensors["layer." + std::to_string(i)] = floats(each);
  fg::write_safetensors(path, contents);
}

void write_table(int rows, int columns) {
  std::ofstream file(path);
  for (int row = -1; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      file << (row < 0 ? "c" : "0.") << column + row + 1 << (column + 1 < columns ? ',' : '\n');
    }
  }
}

void write_images(int count) {
  std::string bytes{0, 0, 8, 2};
  for (const int size : {count, 784}) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  std::ofstream(path, std::ios::binary) << bytes << std::string(std::size_t{784} * count, 'x');
}

std::vector<Case> cases() {
  const fg::Target cpu{.kind = fg::TargetKind::cpu, .local_bytes = 1 << 20, .vector_width = 8, .compute_units = 8};
  const auto tensors = [](int) { fg::read_safetensors(path); };
  const auto table = [](int) {
    const fg::Table read = fg::read_csv(path);
    static_cast<void>(read.numbers(read.columns()));
  };
  return {layers<32>(cpu),
          layers<32>({}),
          layers<512>(cpu),
          layers<512>({.kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .generation = 9}),
          {"safetensors of 1 MiB", 100, tensors, [](int count) { write_tensors(count, 1 << 18); }},
          {"safetensors of 1 float", 10'000, tensors, [](int count) { write_tensors(count, 1); }},
          {"npy floats", 25'000'000, [](int) { fg::read_npy(path); }, [](int n) { fg::write_npy(path, floats(n)); }},
          {"IDX images", 60'000, [](int) { fg::read_idx(path); }, write_images},
          {"CSV rows of 10", 100'000, table, [](int rows) { write_table(rows, 10); }},
          {"CSV columns of 10", 10'000, table, [](int columns) { write_table(10, columns); }}};
}

/// In a process of its own, whose stack is too small for a recursion along the graph.
rusage cost_of(const std::function<void(int)>& work, int size) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit stack{256 << 10, 256 << 10};
    setrlimit(RLIMIT_STACK, &stack);
    work(size);
    _exit(0);
  }
  rusage usage{};
  int status = 0;
  if (wait4(child, &status, 0, &usage) != child || status != 0) throw std::runtime_error("the work failed");
  return usage;
}

double seconds_of(timeval time) { return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6); }

}  // namespace

int main(int argc, char** argv) try {
  for (const Case& each : cases()) {
    if (argc > 1 && each.name.find(argv[1]) == std::string::npos) continue;
    for (const int size : {each.usual, 10 * each.usual}) {
      cost_of(each.write, size);
      const rusage usage = cost_of(each.work, size);
      fmt::print("{:>10} {:24} {:7.2f} s {:6} MiB\n", size, each.name,
                 seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime), usage.ru_maxrss >> 10);
    }
  }
  std::filesystem::remove(path);
  return 0;
} catch (const std::exception& error) {
  std::fputs((std::string(error.what()) + "\n").c_str(), stderr);
  return 1;
}
