// Runs the `forward` method of a .pte file, with no Python and no libtorch.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "inputs.h"
#include "npy.h"

namespace runner {
namespace {

using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::Error;
using executorch::runtime::EValue;

constexpr char kUsage[] =
    "usage: %s PROGRAM.pte [--input FILE.npy]... [--output FILE.npy]...\n"
    "       %s --list    (the kernels and backends that are linked in)\n";

struct Arguments {
  std::string program;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

bool parse(int count, char** words, Arguments& arguments) {
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    if (word == "--input" && i + 1 < count) {
      arguments.inputs.push_back(words[++i]);
    } else if (word == "--output" && i + 1 < count) {
      arguments.outputs.push_back(words[++i]);
    } else if (word[0] != '-' && arguments.program.empty()) {
      arguments.program = word;
    } else {
      return false;
    }
  }
  return !arguments.program.empty();
}

void require(Error error, const std::string& step) {
  if (error == Error::Ok) return;
  throw std::runtime_error(step + " failed: " + executorch::runtime::to_string(error));
}

void report(const std::vector<EValue>& results, const std::vector<std::string>& files) {
  if (files.size() > results.size()) {
    throw std::runtime_error("the program has " + std::to_string(results.size()) +
                             " outputs, but " + std::to_string(files.size()) +
                             " files were named");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].isTensor()) {
      if (i >= files.size()) continue;
      throw std::runtime_error("output " + std::to_string(i) + " is not a tensor");
    }
    const auto& tensor = results[i].toTensor();
    if (i < files.size()) write_npy(files[i], tensor);
    std::printf("output %zu: %s [", i,
                executorch::runtime::toString(tensor.scalar_type()));
    for (ssize_t dim = 0; dim < tensor.dim(); ++dim) {
      std::printf("%s%zd", dim ? ", " : "", tensor.size(dim));
    }
    std::printf("]\n");
  }
}

void list_registries() {
  using namespace executorch::runtime;
  for (const Kernel& kernel : get_registered_kernels()) {
    std::printf("kernel %s\n", kernel.name_);
  }
  for (size_t i = 0; i < get_num_registered_backends(); ++i) {
    std::printf("backend %s\n", get_backend_name(i).get());
  }
}

void run(const Arguments& arguments) {
  Module module(arguments.program);
  require(module.load(executorch::runtime::Program::Verification::InternalConsistency),
          "reading " + arguments.program);
  // This is where the runtime looks up a kernel for every operator.
  require(module.load_forward(), "loading forward");

  std::vector<TensorPtr> tensors;
  for (const std::string& file : arguments.inputs) tensors.push_back(read_npy(file));
  check_inputs(module, tensors);

  const std::vector<EValue> values(tensors.begin(), tensors.end());
  const auto results = module.forward(values);
  require(results.error(), "running forward");
  report(*results, arguments.outputs);
}

}  // namespace
}  // namespace runner

int main(int count, char** words) {
  if (count == 2 && std::string(words[1]) == "--list") {
    runner::list_registries();
    return 0;
  }
  runner::Arguments arguments;
  if (!runner::parse(count, words, arguments)) {
    std::fprintf(stderr, runner::kUsage, words[0], words[0]);
    return 2;
  }
  try {
    runner::run(arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
  return 0;
}
