// How much of a step of the gpt workload waits for communication. Each rank gets the workload's batch. Start it with
// examples/distributed/launch.sh.
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/mpi.hpp>
#include <iostream>
#include <limits>
#include <random>

#include "workloads.hpp"

namespace fg = fusegrad;

int main() try {
  constexpr int length = 256;
  constexpr int tokens = 256;
  constexpr std::int64_t steps = 10;
  const fg::Device device = fg::mpi::device();
  const benchmark::Workload workload =
      benchmark::gpt<length, 384, 6, tokens>(benchmark::rows(device.target().kind != fg::TargetKind::cpu, 32));
  const fg::AnyProgram step(device, workload.step);

  const std::int64_t batch = workload.batch * fg::mpi::size();
  std::minstd_rand random(1);  // NOLINT(cert-*): the same on every rank
  fg::Dataset data(device);
  for (const char* column : {"text", "next"}) {
    std::vector<int> values(static_cast<std::size_t>(steps * batch * length));
    for (int& value : values) value = static_cast<int>(random() % tokens);
    data.add(column, fg::HostArray::of(values, {steps * batch, length}));
  }

  fg::fit(step, data, {.batch = batch, .verbosity = fg::Verbosity::silent, .stop = {.steps = 1}});  // builds
  for (const std::int64_t bytes : {fg::FitOptions().bucket_bytes, std::numeric_limits<std::int64_t>::max()}) {
    const fg::History run =
        fg::fit(step, data, {.batch = batch, .verbosity = fg::Verbosity::silent, .bucket_bytes = bytes});
    const double seconds = run.epochs[0].training.seconds;
    std::cout << "rank " + std::to_string(fg::mpi::rank()) +
                     (bytes == fg::FitOptions().bucket_bytes ? ", in buckets: " : ", all at once: ") +
                     std::to_string(1000 * seconds / steps) + " ms a step, " +
                     std::to_string(100 * run.waiting_seconds / seconds) + "% waiting\n";
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
