// Turns PyTorch tensors into views for a core, through the stable ABI.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>

#include "support/status.h"
#include "support/view.h"

namespace support {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// Checks an argument, and copies it if its strides are not row-major.
inline Tensor dense(const char* name, const Tensor& tensor,
                    ScalarType dtype = ScalarType::Float) {
  STD_TORCH_CHECK(tensor.is_cpu(), name, " must be on the CPU");
  STD_TORCH_CHECK(tensor.scalar_type() == dtype, name, " must have dtype ",
                  torch::headeronly::toString(dtype), ", got ",
                  torch::headeronly::toString(tensor.scalar_type()));
  STD_TORCH_CHECK(tensor.dim() <= kMaxRank, name, " may have at most ", kMaxRank,
                  " dimensions, got ", tensor.dim());
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

inline std::optional<Tensor> dense(const char* name,
                                   const std::optional<Tensor>& tensor,
                                   ScalarType dtype = ScalarType::Float) {
  if (!tensor) return std::nullopt;
  return dense(name, *tensor, dtype);
}

inline Tensor allocate(const Shape& shape, ScalarType dtype = ScalarType::Float) {
  return torch::stable::empty({shape.sizes, static_cast<size_t>(shape.rank)}, dtype);
}

template <typename Element = float>
View<const Element> input(const Tensor& tensor) {
  return {static_cast<const Element*>(tensor.const_data_ptr()),
          Shape::from(tensor.sizes())};
}

template <typename Element = float>
std::optional<View<const Element>> input(const std::optional<Tensor>& tensor) {
  if (!tensor) return std::nullopt;
  return input<Element>(*tensor);
}

template <typename Element = float>
View<Element> output(const Tensor& tensor) {
  return {static_cast<Element*>(tensor.mutable_data_ptr()),
          Shape::from(tensor.sizes())};
}

}  // namespace support
