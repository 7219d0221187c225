// A tensor whose dtype the core learns at run time. It spares compiling the core for
// each combination of dtypes.
#pragma once

#include "support/dtype.h"
#include "support/view.h"

namespace support {

struct Any;

struct AnyElements {
  const void* bytes = nullptr;
  Dtype dtype = Dtype::kFloat32;

  // Calls visitor(const Element*) with the elements in their own type.
  template <typename Visitor>
  auto visit(const Visitor& visitor) const {
#define SUPPORT_VISIT(name, Type, enumerator, ...) \
  if (dtype == Dtype::enumerator) return visitor(as<Type>());
    SUPPORT_DTYPES(SUPPORT_VISIT)
#undef SUPPORT_VISIT
    return visitor(as<float>());
  }

  template <typename Element>
  const Element* as() const {
    return static_cast<const Element*>(bytes);
  }

  // Slow, and it rounds an int64 beyond 2^53.
  double operator[](int64_t i) const {
    return visit([i](const auto* data) { return static_cast<double>(data[i]); });
  }
};

template <>
struct View<const Any> {
  AnyElements data;
  Shape shape;

  int64_t numel() const { return shape.numel(); }
};

// Whether one of the frameworks' dtypes is a Dtype.
template <typename ScalarType>
bool is_known(ScalarType type) {
#define SUPPORT_IS(name, Type, enumerator, ...) || dtype(type) == Dtype::enumerator
  return false SUPPORT_DTYPES(SUPPORT_IS);
#undef SUPPORT_IS
}

// The dtype that a binding demands of such a tensor: its own, if that is known.
template <typename Tensor>
auto own_dtype(const Tensor& tensor) {
  const auto type = tensor.scalar_type();
  return is_known(type) ? type : decltype(type)::Float;
}

template <typename Tensor>
View<const Any> any_input(const Tensor& tensor) {
  return {{tensor.const_data_ptr(), dtype(tensor.scalar_type())},
          Shape::from(tensor.sizes())};
}

}  // namespace support
