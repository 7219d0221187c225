// begin: app
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <cstdio>

int main(int count, char** words) {
  using namespace executorch::extension;
  if (count != 2) return 2;
  Module module(words[1]);
  const auto gate = make_tensor_ptr({2.0f});
  const auto up = make_tensor_ptr({3.0f});
  const auto results = module.forward({gate, up});
  if (!results.ok()) return 1;
  std::printf("%.4f\n", results->at(0).toTensor().const_data_ptr<float>()[0]);
  return 0;
}
// end: app
