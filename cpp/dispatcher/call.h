// Calls demo::squared_norm from C++.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace demo {

// begin: call
inline at::Tensor squared_norm(const at::Tensor& x, const at::Tensor& y) {
  // The look-up by name is slow, so `static` does it once.
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("demo::squared_norm", /*overload=*/"")
                             .typed<decltype(squared_norm)>();
  return op.call(x, y);
}
// end: call

}  // namespace demo
