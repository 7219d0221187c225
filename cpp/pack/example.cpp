// Runs the model once. The argument is the folder that holds model.pte.
#include <executorch/extension/module/module.h>

#include <cstdio>
#include <string>

#include "my_ops/inputs.h"
#include "selftest/stored.h"

int main(int count, char** words) {
  const std::string folder = count > 1 ? words[1] : ".";
  executorch::extension::Module module(folder + "/model.pte");

  // An app wraps its own memory instead: executorch::extension::from_blob(data, sizes).
  const auto call = stored::read_call(folder + "/selftest");
  if (!call) return 1;
  if (const std::string fault = my_ops::fault_in_inputs(call->inputs); !fault.empty()) {
    std::printf("%s\n", fault.c_str());
    return 1;
  }

  const auto outputs = module.forward(call->inputs);
  if (!outputs.ok()) {
    std::printf("forward failed: %s\n",
                executorch::runtime::to_string(outputs.error()));
    return 1;
  }
  // The outputs belong to the module, and last until its next call.
  for (const auto& output : *outputs) {
    if (output.isTensor()) std::printf("%zd elements\n", output.toTensor().numel());
  }
  return 0;
}
