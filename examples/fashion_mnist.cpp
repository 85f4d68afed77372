// Trains a LeNet on Fashion-MNIST, on the best device present. Fails if the test accuracy is below 85%.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>
#include <treadle/treadle.hpp>

namespace {

using namespace treadle;

constexpr int64_t kBatchSize = 64;
constexpr double kPeakLearningRate = 6e-3;
constexpr double kRequiredAccuracy = 0.85;

struct Arguments {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t epochs = 1;
};

Arguments parse_arguments(int count, char** words) {
  Arguments arguments;
  for (int i = 1; i < count; i += 2) {
    const std::string option = words[i];
    if (i + 1 == count || (option != "--data" && option != "--epochs")) {
      throw std::invalid_argument("usage: fashion_mnist [--data FOLDER] [--epochs COUNT]");
    }
    if (option == "--data") {
      arguments.data = words[i + 1];
      continue;
    }
    char* end = nullptr;
    arguments.epochs = std::strtoll(words[i + 1], &end, 10);
    if (*end != '\0' || arguments.epochs < 1) throw std::invalid_argument("--epochs must be a positive integer");
  }
  return arguments;
}

nn::Sequential lenet() {
  nn::Sequential model(nn::Conv2d(1, 6, 5), nn::ReLU(), nn::MaxPool2d(2),   // 28 x 28 -> 12 x 12
                       nn::Conv2d(6, 16, 5), nn::ReLU(), nn::MaxPool2d(2),  // -> 4 x 4
                       nn::Flatten(), nn::Linear(16 * 4 * 4, 120), nn::ReLU(), nn::Linear(120, 84), nn::ReLU(),
                       nn::Linear(84, 10));
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.dim() > 1) nn::init::kaiming_normal_(parameter);
  }
  return model;
}

data::LabelledImages load(const std::string& folder, bool train, Device device) {
  const auto [images, labels] = data::read_mnist(folder, train);
  return {images.to(device), labels.to(device)};
}

/// Bytes [n, 28, 28] as floats [n, 1, 28, 28], with a mean of 0 and a variance of 1 over the training set.
Tensor normalised(const Tensor& images) { return (unsqueeze(images, 1) / 255.0 - 0.286) / 0.353; }

/// Rises over the first fifth of the training, and falls to zero over the rest.
double learning_rate(double progress) { return kPeakLearningRate * std::min(progress / 0.2, (1 - progress) / 0.8); }

/// Redraws the bar on a terminal. A log gets only the finished one.
void show_progress(int64_t epoch, int64_t done, int64_t total, const Tensor& loss) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  if (done < total && !(is_terminal && done % 25 == 0)) return;
  const std::string bar(30 * done / total, '#');
  std::printf("%sepoch %ld [%-30s] %ld/%ld  loss %.3f%s", is_terminal ? "\r" : "", epoch, bar.c_str(), done, total,
              loss.item<double>(), done == total ? "\n" : "");
  std::fflush(stdout);
}

void train(nn::Module& model, const data::LabelledImages& set, int64_t epochs) {
  optim::Adam optimizer(model.parameters());
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    const Tensors batches = split(randperm(set.labels.size(0), {.device = set.labels.device()}), kBatchSize);
    const int64_t count = std::ssize(batches);
    for (int64_t i = 0; i < count; ++i) {
      optimizer.options.lr = learning_rate((epoch + (i + 0.5) / count) / epochs);
      optimizer.zero_grad();
      const Tensor logits = model(normalised(index_select(set.images, 0, batches[i])));
      const Tensor loss = cross_entropy(logits, index_select(set.labels, 0, batches[i]));
      loss.backward();
      optimizer.step();
      show_progress(epoch + 1, i + 1, count, loss);
    }
  }
}

double accuracy(nn::Module& model, const data::LabelledImages& set) {
  const NoGrad no_grad;
  Tensors guesses;
  for (const Tensor& images : split(set.images, 500)) guesses.push_back(argmax(model(normalised(images)), 1));
  return sum(cat(guesses) == set.labels).item<double>() / set.labels.size(0);
}

bool run(const Arguments& arguments) {
  manual_seed(0);
  const Device device = best_device();
  if (device.is_cpu()) {
    std::printf("training on the CPU, since there is no TPU and cuda is not available: %s\n",
                why_unavailable(DeviceType::Cuda).c_str());
  }
  std::printf("device: %s (%s)\n", to_string(device).c_str(), device_info(device).name.c_str());
  const data::LabelledImages training_set = load(arguments.data, /*train=*/true, device);
  const data::LabelledImages test_set = load(arguments.data, /*train=*/false, device);
  nn::Sequential model = lenet();
  model.to(device);

  const auto start = std::chrono::steady_clock::now();
  train(model, training_set, arguments.epochs);
  synchronize();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  const double reached = accuracy(model, test_set);
  std::printf("images per second: %.0f\n", arguments.epochs * training_set.labels.size(0) / seconds);
  std::printf("test accuracy: %.2f%%\n", 100 * reached);
  return reached >= kRequiredAccuracy;
}

}  // namespace

int main(int count, char** words) {
  try {
    if (run(parse_arguments(count, words))) return 0;
    std::fprintf(stderr, "the test accuracy is below %.0f%%\n", 100 * kRequiredAccuracy);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return 1;
}
