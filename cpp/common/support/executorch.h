// Turns ExecuTorch tensors into views for a core.
#pragma once

#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>
#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <optional>

// A runtime from source has this header, and before 1.5.1 no get_thread_count().
#if defined(ET_USE_THREADPOOL) && \
    __has_include(<executorch/extension/threadpool/threadpool.h>)
#include <executorch/extension/threadpool/threadpool.h>
#define SUPPORT_HAS_THREADPOOL_HEADER
#endif

#include "support/any.h"
#include "support/dtype.h"
#include "support/host.h"
#include "support/planning.h"
#include "support/status.h"
#include "support/view.h"

namespace support {

using executorch::aten::ArrayRef;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::runtime::KernelRuntimeContext;

template <typename Element>
inline constexpr auto kScalarType = static_cast<ScalarType>(dtype_of<Element>());

inline const char* name_of(ScalarType dtype) {
  return executorch::runtime::toString(dtype);
}

// The dtype that chooses a kernel: that of the first tensor present, if one is.
inline ScalarType scalar_type(const Tensor& tensor, ScalarType /*otherwise*/) {
  return tensor.scalar_type();
}

template <typename Held>
ScalarType scalar_type(ArrayRef<Held> tensors, ScalarType otherwise);

template <typename Held>
ScalarType scalar_type(const std::optional<Held>& held, ScalarType otherwise) {
  return held ? scalar_type(*held, otherwise) : otherwise;
}

template <typename Held>
ScalarType scalar_type(ArrayRef<Held> tensors, ScalarType otherwise) {
  for (size_t i = tensors.size(); i-- > 0;)
    otherwise = scalar_type(tensors[i], otherwise);
  return otherwise;
}

// Logs a bad status and marks the call as failed. A kernel must not throw or abort.
inline bool failed(KernelRuntimeContext& context, const Status& status) {
  if (status.ok()) return false;
  ET_LOG(Error, "%s", status.message());
  context.fail(executorch::runtime::Error::InvalidArgument);
  return true;
}

// There is no allocator to make a dense copy with, so any other layout is an error.
inline Status check_dense(const char* name, const Tensor& tensor,
                          ScalarType dtype = ScalarType::Float) {
  using executorch::runtime::toString;
  if (tensor.scalar_type() != dtype) {
    return Status::invalid("%s must have dtype %s, got %s", name, toString(dtype),
                           toString(tensor.scalar_type()));
  }
  if (tensor.dim() > kMaxRank) {
    return Status::invalid("%s may have at most %d dimensions, got %zd", name, kMaxRank,
                           tensor.dim());
  }
  const auto order = tensor.dim_order();
  if (!executorch::runtime::is_contiguous_dim_order(order.data(), order.size())) {
    return Status::invalid("%s must be contiguous, got dim order %s", name,
                           Shape::from(order).text().c_str());
  }
  return Status::success();
}

inline Status check_dense(const char* name, const std::optional<Tensor>& tensor,
                          ScalarType dtype = ScalarType::Float) {
  return tensor ? check_dense(name, *tensor, dtype) : Status::success();
}

template <typename Held>
Status check_dense(const char* name, ArrayRef<Held> tensors,
                   ScalarType dtype = ScalarType::Float) {
  if (const Status few = check_count(name, tensors.size()); !few.ok()) return few;
  for (const Held& tensor : tensors) {
    const Status status = check_dense(name, tensor, dtype);
    if (!status.ok()) return status;
  }
  return Status::success();
}

inline Status check_dense(const char* name,
                          const std::optional<ArrayRef<Tensor>>& tensors,
                          ScalarType dtype = ScalarType::Float) {
  return tensors ? check_dense(name, *tensors, dtype) : Status::success();
}

// Gives an output this call's shape, within the memory that was planned for it.
inline Status resize(const char* name, Tensor& tensor, const Shape& shape,
                     ScalarType dtype = ScalarType::Float) {
  using Size = executorch::aten::SizesType;
  const Status dense = check_dense(name, tensor, dtype);
  if (!dense.ok()) return dense;
  if (const Status sized = check_sizes(name, shape); !sized.ok()) return sized;
  Size sizes[kMaxRank];
  std::copy_n(shape.sizes, shape.rank, sizes);
  const ArrayRef<Size> wanted(sizes, shape.rank);
  if (Shape::from(wanted) != shape ||
      executorch::runtime::resize_tensor(tensor, wanted) !=
          executorch::runtime::Error::Ok) {
    return Status::invalid("%s was planned as %s and cannot become %s", name,
                           Shape::from(tensor.sizes()).text().c_str(),
                           shape.text().c_str());
  }
  return Status::success();
}

inline Status resize_list(const char* name, ArrayRef<Tensor> tensors,
                          const Shapes& shapes, ScalarType dtype = ScalarType::Float) {
  if (const Status few = check_count(name, shapes.size); !few.ok()) return few;
  if (shapes.size != tensors.size()) {
    return Status::invalid("%s was planned as %zu tensors and cannot become %zu", name,
                           tensors.size(), shapes.size);
  }
  for (size_t i = 0; i < shapes.size; ++i) {
    Tensor tensor = tensors[i];
    const Status status = resize(name, tensor, shapes.items[i], dtype);
    if (!status.ok()) return status;
  }
  return Status::success();
}

// Cuts a bounded result down to what the core filled.
template <typename Element>
Status shrink(const char* name, Tensor& tensor, const View<Element>& filled) {
  const Status status = check_bound(name, Shape::from(tensor.sizes()), filled.shape);
  return status.ok() ? resize(name, tensor, filled.shape, kScalarType<Element>)
                     : status;
}

// Takes the memory from the method's temp allocator, which frees it after the call.
inline bool provide(KernelRuntimeContext& context, Scratch& scratch) {
  if (scratch.bytes() == 0) return true;
  if (!scratch.is_too_large()) {
    const auto memory = context.allocate_temp(scratch.bytes(), Scratch::kAlignment);
    if (memory.ok()) {
      scratch.provide(*memory);
      return true;
    }
  }
  ET_LOG(Error, "the kernel needs %zu bytes of scratch", scratch.bytes());
  context.fail(executorch::runtime::Error::MemoryAllocationFailed);
  return false;
}

inline int64_t thread_count() {
#if defined(SUPPORT_HAS_THREADPOOL_HEADER)
  auto* pool = executorch::extension::threadpool::get_threadpool();
  return pool ? pool->get_thread_count() : 1;
#elif defined(ET_USE_THREADPOOL)
  return executorch::extension::get_thread_count();
#else
  return 1;
#endif
}

inline Parallel executorch_threads() {
  return {thread_count(),
          [](int64_t count, int64_t grain, Parallel::Range range, const void* body) {
            // It fails only for a count or a grain that Parallel never passes on.
            executorch::extension::parallel_for(
                0, count, grain,
                [&](int64_t begin, int64_t end) { range(begin, end, body); });
          }};
}

inline Scalar scalar(executorch::aten::Scalar value) {
  if (value.isFloatingPoint()) return {value.to<double>(), std::nullopt};
  const int64_t integer = value.isBoolean() ? value.to<bool>() : value.to<int64_t>();
  return {static_cast<double>(integer), integer};
}

inline std::optional<Scalar> scalar(
    const std::optional<executorch::aten::Scalar>& value) {
  if (!value) return std::nullopt;
  return scalar(*value);
}

template <typename Element = float>
View<const Element> input(const Tensor& tensor) {
  return {tensor.const_data_ptr<Element>(), Shape::from(tensor.sizes())};
}

template <typename Element = float>
std::optional<View<const Element>> input(const std::optional<Tensor>& tensor) {
  if (!tensor) return std::nullopt;
  return input<Element>(*tensor);
}

template <typename Element = float>
View<Element> output(const Tensor& tensor) {
  return {tensor.mutable_data_ptr<Element>(), Shape::from(tensor.sizes())};
}

template <typename Element = float>
std::optional<View<Element>> output(const std::optional<Tensor>& tensor) {
  if (!tensor) return std::nullopt;
  return output<Element>(*tensor);
}

// Backs a List until the end of the statement that made it, without allocating.
template <typename Item>
struct FixedList {
  Item items[kMaxTensorsInList];
  int64_t size = 0;

  operator List<Item>() const { return {items, size}; }
};

template <typename Element = float, typename Held>
auto input(ArrayRef<Held> tensors) {
  FixedList<decltype(input<Element>(tensors[0]))> views;
  for (const Held& tensor : tensors) views.items[views.size++] = input<Element>(tensor);
  return views;
}

template <typename Element = float>
auto input(const std::optional<ArrayRef<Tensor>>& tensors) {
  OptionalList<View<const Element>, FixedList<View<const Element>>> views;
  if (tensors) views.holder = input<Element>(*tensors);
  return views;
}

template <typename Element = float>
FixedList<View<Element>> output(ArrayRef<Tensor> tensors) {
  FixedList<View<Element>> views;
  for (const Tensor& tensor : tensors)
    views.items[views.size++] = output<Element>(tensor);
  return views;
}

template <typename Item>
List<Item> list(ArrayRef<Item> items) {
  return {items.data(), static_cast<int64_t>(items.size())};
}

template <typename Item>
std::optional<List<Item>> list(const std::optional<ArrayRef<Item>>& items) {
  if (!items) return std::nullopt;
  return list(*items);
}

}  // namespace support
