// Times an epoch of the Fashion-MNIST example against as many bare steps, on random data of the same size.
#include <algorithm>
#include <array>
#include <chrono>
#include <fashion_kernels.hpp>
#include <fusegrad/train/fit.hpp>
#include <iostream>
#include <random>

namespace fg = fusegrad;

namespace {

constexpr std::int64_t rows = 60000;
constexpr std::int64_t batch = 128;

std::vector<std::uint8_t> random_bytes(std::int64_t count, unsigned limit) {
  std::vector<std::uint8_t> bytes(static_cast<std::size_t>(count));
  std::ranges::generate(bytes, [limit, random = std::minstd_rand()]() mutable { return random() % limit; });
  return bytes;
}

double milliseconds(const std::invocable auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main() try {
  const fg::Device device = fg::Device::best();
  const auto images = fg::HostArray::of(random_bytes(rows * 784, 256), {rows, 784});
  const auto labels = fg::HostArray::of(random_bytes(rows, 10), {rows});
  const auto resident = fg::Dataset(device).add("image", images).add("label", labels);
  const auto streamed = fg::Dataset(device, {.device_bytes = 0}).add("image", images).add("label", labels);
  const std::array<fg::Binding, 2> one_batch{{{"image", fg::Array<float>(device, random_bytes(batch * 784, 256))},
                                              {"label", fg::Array<int>(device, random_bytes(batch, 10))}}};

  // Each measurement starts from new weights, and in turn, so that both meet the same numbers and the same machine.
  const auto timed = [&](const std::invocable<const fg::Executable&> auto& work) {
    const FashionKernels model(device);
    model.train.run(one_batch);
    device.finish();
    return milliseconds([&] { work(model.train); });
  };
  const auto epoch = [&](const fg::Dataset& data) {
    return timed(
        [&](const fg::Executable& step) { fg::fit(step, data, {.batch = batch, .verbosity = fg::Verbosity::silent}); });
  };
  std::array<double, 7> epochs{};
  std::array<double, 7> streams{};
  std::array<double, 7> steps{};
  for (std::size_t i = 0; i < epochs.size(); ++i) {
    epochs[i] = epoch(resident);
    streams[i] = epoch(streamed);
    steps[i] = timed([&](const fg::Executable& step) {
      for (std::int64_t done = 0; done < rows; done += batch) step.run(one_batch);
      device.finish();
    });
  }
  for (auto* times : {&epochs, &streams, &steps}) std::ranges::sort(*times);
  std::cout << device.name() << ": an epoch takes " << epochs[3] << " ms and its bare steps " << steps[3]
            << " ms (medians): " << epochs[3] / steps[3] << " times\nstreamed from the host it takes " << streams[3]
            << " ms: " << streams[3] / steps[3] << " times\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
