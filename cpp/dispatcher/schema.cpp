// Defines the operators of the namespace `demo`, and implements none of them.
// begin: schema
#include <torch/library.h>

TORCH_LIBRARY(demo, m) {
  m.def("squared_norm(Tensor x, Tensor y) -> Tensor");
  m.def("length(Tensor x, Tensor y) -> Tensor");
  m.def("add_square_(Tensor(a!) total, Tensor x) -> ()");
}
// end: schema
