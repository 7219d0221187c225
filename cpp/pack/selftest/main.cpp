// Runs model.pte on the stored inputs, and compares its outputs with PyTorch's. The
// argument is the folder that holds model.pte.
#include <executorch/extension/module/module.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "stored.h"

namespace {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;

template <typename Element>
std::vector<double> widened(const Tensor& tensor) {
  const Element* data = tensor.const_data_ptr<Element>();
  return {data, data + tensor.numel()};
}

// Empty for a dtype that is compared exactly.
std::vector<double> floats_of(const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Float) return widened<float>(tensor);
  if (type == ScalarType::Double) return widened<double>(tensor);
  if (type == ScalarType::Half) return widened<executorch::aten::Half>(tensor);
  if (type == ScalarType::BFloat16) return widened<executorch::aten::BFloat16>(tensor);
  return {};
}

// The tolerance is relative to each element plus the mean magnitude.
size_t count_wrong(const Tensor& actual, const Tensor& expected, double tolerance) {
  const std::vector<double> got = floats_of(actual), wanted = floats_of(expected);
  size_t wrong = 0;
  if (wanted.empty()) {
    const auto *a = actual.const_data_ptr<char>(), *b = expected.const_data_ptr<char>();
    for (size_t at = 0; at < expected.nbytes(); at += expected.element_size()) {
      wrong += std::memcmp(a + at, b + at, expected.element_size()) != 0;
    }
    return wrong;
  }
  if (expected.scalar_type() == ScalarType::Half) tolerance = std::max(tolerance, 1e-2);
  if (expected.scalar_type() == ScalarType::BFloat16)
    tolerance = std::max(tolerance, 5e-2);
  double total = 0, finite = 0;
  for (const double value : wanted) {
    total += std::isfinite(value) ? std::abs(value) : 0;
    finite += std::isfinite(value);
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double allowed = tolerance * (std::abs(wanted[i]) + total / finite);
    const bool is_same =
        got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    wrong += !is_same &&
             !(std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed);
  }
  return wrong;
}

std::vector<double> numbers_of(const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Long) return widened<int64_t>(tensor);
  if (type == ScalarType::Int) return widened<int32_t>(tensor);
  if (type == ScalarType::Short) return widened<int16_t>(tensor);
  if (type == ScalarType::Char) return widened<int8_t>(tensor);
  if (type == ScalarType::Byte || type == ScalarType::Bool)
    return widened<uint8_t>(tensor);
  return floats_of(tensor);
}

bool has_little_noise(size_t position, const Tensor& actual, const Tensor& expected,
                      double allowed) {
  if (std::isinf(allowed)) {
    std::printf("output %zu is random, so only its shape is compared\n", position);
    return true;
  }
  const std::vector<double> got = numbers_of(actual), wanted = numbers_of(expected);
  double signal = 0, noise = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i])) signal += wanted[i] * wanted[i];
    if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i])))
      noise += (got[i] - wanted[i]) * (got[i] - wanted[i]);
  }
  const double most = allowed * allowed * wanted.size();
  std::printf("output %zu: %.1f dB against PyTorch's, and it needs %.1f dB\n", position,
              10 * std::log10(signal / noise), 10 * std::log10(signal / most));
  return !wanted.empty() && noise <= most;
}

}  // namespace

int main(int count, char** words) {
  const std::string folder = count > 1 ? words[1] : ".";
  const auto call = stored::read_call(folder + "/selftest");
  if (!call) return 1;
  executorch::extension::Module module(folder + "/model.pte");
  const auto outputs = module.forward(call->inputs);
  if (!outputs.ok()) {
    std::printf("forward failed: %s\n",
                executorch::runtime::to_string(outputs.error()));
    return 1;
  }
  bool is_right = !call->outputs.empty();
  for (const auto& [position, expected] : call->outputs) {
    const bool is_tensor =
        position < outputs->size() && (*outputs)[position].isTensor();
    const Tensor* actual = is_tensor ? &(*outputs)[position].toTensor() : nullptr;
    if (!actual || actual->scalar_type() != expected->scalar_type() ||
        !actual->sizes().equals(expected->sizes())) {
      std::printf("output %zu has another shape or dtype than PyTorch's\n", position);
      is_right = false;
      continue;
    }
    if (const auto noise = call->noise.find(position); noise != call->noise.end()) {
      is_right &= has_little_noise(position, *actual, *expected, noise->second);
      continue;
    }
    const size_t wrong = count_wrong(*actual, *expected, call->tolerance);
    std::printf("output %zu: %zu of %zd elements differ from PyTorch's\n", position,
                wrong, expected->numel());
    is_right &= wrong == 0;
  }
  return is_right ? 0 : 1;
}
