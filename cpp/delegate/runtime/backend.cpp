// Registers the delegate with ExecuTorch, and moves tensors in and out of a partition.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <algorithm>
#include <cstring>

#include "partition.h"

namespace opsmith::vulkan {
namespace {

using namespace executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using std::to_string;

// ExecuTorch has no exceptions: ours end here, as a log line and a code.
template <typename Action>
Error guarded(Action action) {
  const auto fail = [](const std::exception& error, Error code) {
    ET_LOG(Error, "OpsmithVulkan: %s", error.what());
    return code;
  };
  try {
    action();
    return Error::Ok;
  } catch (const BadGraph& error) {
    return fail(error, Error::DelegateInvalidCompatibility);
  } catch (const std::invalid_argument& error) {
    return fail(error, Error::InvalidArgument);
  } catch (const std::exception& error) {
    return fail(error, Error::Internal);
  }
}

Tensor& tensor_for(const Value& value, EValue& argument, const std::string& name) {
  if (!argument.isTensor()) throw std::invalid_argument(name + " is not a tensor");
  Tensor& tensor = argument.toTensor();
  const auto dtype =
      value.dtype == Dtype::Float32 ? ScalarType::Float : ScalarType::Int;
  if (tensor.scalar_type() != dtype || tensor.dim() != std::ssize(value.shape)) {
    throw std::invalid_argument(name + " must have dtype " + toString(dtype) + " and " +
                                to_string(value.shape.size()) + " dimensions");
  }
  int previous = -1;
  for (const int dim : tensor.dim_order()) {
    if (tensor.size(dim) == 1) continue;
    if (dim < previous) throw std::invalid_argument(name + " must be contiguous");
    previous = dim;
  }
  return tensor;
}

// Copies the inputs to the device, and returns the size variables that they imply.
Words copy_inputs(const Partition& partition, EValue** arguments) {
  const Graph& graph = partition.graph();
  Words variables = graph.bounds;
  std::vector<bool> is_set(variables.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string name = "input " + to_string(i);
    const Value& value = graph.values[graph.inputs[i]];
    const Tensor& tensor = tensor_for(value, *arguments[i], name);
    for (size_t dim = 0; dim < value.shape.size(); ++dim) {
      const uint32_t size = tensor.size(dim);
      const int32_t k = -1 - value.shape[dim];
      const bool is_free = k >= 0 && !is_set[k];
      const uint32_t expected = k >= 0 ? variables[k] : value.shape[dim];
      if (is_free ? size > expected : size != expected) {
        throw std::invalid_argument("dimension " + to_string(dim) + " of " + name +
                                    " must be " + (is_free ? "at most " : "") +
                                    to_string(expected) + ", got " + to_string(size));
      }
      if (is_free) {
        variables[k] = size;
        is_set[k] = true;
      }
    }
    if (tensor.numel() == 0) continue;
    std::memcpy(partition.host_memory(graph.inputs[i]), tensor.const_data_ptr(),
                tensor.nbytes());
  }
  return variables;
}

void copy_outputs(const Partition& partition, const Words& variables,
                  EValue** arguments) {
  const Graph& graph = partition.graph();
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const std::string name = "output " + to_string(i);
    const Value& value = graph.values[graph.outputs[i]];
    Tensor& tensor = tensor_for(value, *arguments[i], name);
    Sizes sizes = sizes_of(value, variables);
    const size_t rank = value.shape.size();
    std::reverse(sizes.begin(), sizes.end());
    const ArrayRef<int32_t> shape(sizes.data() + kMaxRank - rank, rank);
    if (resize_tensor(tensor, shape) != Error::Ok) {
      throw std::invalid_argument(name + " does not fit the memory planned for it");
    }
    if (tensor.numel() == 0) continue;
    std::memcpy(tensor.mutable_data_ptr(), partition.host_memory(graph.outputs[i]),
                tensor.nbytes());
  }
}

class OpsmithVulkan final : public BackendInterface {
 public:
  bool is_available() const override {
    return guarded([] { Device::shared(); }) == Error::Ok;
  }

  // begin: init
  Result<DelegateHandle*> init(BackendInitContext&, FreeableBuffer* processed,
                               ArrayRef<CompileSpec>) const override {
    Partition* partition = nullptr;
    const Error error = guarded([&] {
      partition = new Partition(parse_graph(processed->data(), processed->size()));
    });
    if (error != Error::Ok) return error;
    processed->Free();  // The weights are on the device now.
    return partition;
  }
  // end: init

  // begin: execute
  Error execute(BackendExecutionContext&, DelegateHandle* handle,
                Span<EValue*> arguments) const override {
    return guarded([&] {
      Partition& partition = *static_cast<Partition*>(handle);
      const size_t inputs = partition.graph().inputs.size();
      if (arguments.size() != inputs + partition.graph().outputs.size()) {
        throw BadGraph("the graph and its call differ in their number of tensors");
      }
      const Words variables = copy_inputs(partition, arguments.data());
      partition.run(variables);
      copy_outputs(partition, variables, arguments.data() + inputs);
    });
  }
  // end: execute

  void destroy(DelegateHandle* handle) const override {
    delete static_cast<Partition*>(handle);
  }
};

// begin: register
OpsmithVulkan backend;
[[maybe_unused]] const Error registered = register_backend({"OpsmithVulkan", &backend});
// end: register

}  // namespace
}  // namespace opsmith::vulkan
