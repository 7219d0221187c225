#include <cblas.h>

#include <limits>

#include "core/scaled_add.h"

namespace my_ops::core::scaled_add {

Status plan(Input x, Input y, double /*alpha*/, Shape& out) {
  if (x.numel() > std::numeric_limits<blasint>::max()) {
    return Status::invalid("x is too large for BLAS: %s", x.shape.text().c_str());
  }
  out = x.shape;
  return y.shape == x.shape ? Status::success()
                            : Status::invalid("y must have the shape of x, %s",
                                              x.shape.text().c_str());
}

void compute(Input x, Input y, double alpha, Output out) {
  const auto count = static_cast<blasint>(out.numel());
  // saxpy adds in place, and x is not ours to write to.
  scipy_cblas_scopy(count, x.data, 1, out.data, 1);
  scipy_cblas_saxpy(count, static_cast<float>(alpha), y.data, 1, out.data, 1);
}

}  // namespace my_ops::core::scaled_add
