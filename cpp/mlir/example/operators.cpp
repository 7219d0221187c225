// Two operators that exist only to be followed through torch-mlir.
#include <cmath>

#include "support/torch.h"

namespace mlir_example {
namespace {

using support::ScalarType;
using support::Tensor;

// begin: softsign
Tensor softsign(Tensor x) {
  x = support::dense("x", x);
  const support::Input in = support::input(x);
  const Tensor result = support::allocate(in.shape);
  float* out = support::output(result).data;
  for (int64_t i = 0; i < in.numel(); ++i) {
    out[i] = in.data[i] / (1 + std::abs(in.data[i]));
  }
  return result;
}
// end: softsign

// begin: count
Tensor count_positive(Tensor x) {
  STD_TORCH_CHECK(x.dim() == 2, "x must be a matrix, got ", x.dim(), " dimensions");
  x = support::dense("x", x);
  const int64_t rows = x.size(0), columns = x.size(1);
  const float* in = support::input(x).data;
  const Tensor result = support::allocate({1, {rows}}, ScalarType::Int);
  int32_t* out = support::output<int32_t>(result).data;
  for (int64_t row = 0; row < rows; ++row) {
    out[row] = 0;
    for (int64_t column = 0; column < columns; ++column) {
      out[row] += in[row * columns + column] > 0;
    }
  }
  return result;
}
// end: count

}  // namespace

// begin: register
STABLE_TORCH_LIBRARY(mlir_example, m) {
  m.def("softsign(Tensor x) -> Tensor");
  m.def("count_positive(Tensor x) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(mlir_example, CPU, m) {
  m.impl("softsign", TORCH_BOX(&softsign));
  m.impl("count_positive", TORCH_BOX(&count_positive));
}
// end: register

}  // namespace mlir_example
