// What every kernel of this chapter includes, and the one check that they share.
#pragma once

#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>

namespace lessons {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::Error;
using executorch::runtime::KernelRuntimeContext;
using executorch::runtime::resize_tensor;

// begin: check
inline bool is_dense_float(const Tensor& tensor) {
  return tensor.scalar_type() == ScalarType::Float &&
         executorch::runtime::tensor_is_default_dim_order(tensor);
}
// end: check

}  // namespace lessons
