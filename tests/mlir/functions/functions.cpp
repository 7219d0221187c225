// C functions for the operators of tests/mlir/conftest.py.
#include <algorithm>
#include <cstring>

#include "memref.h"

using support::MemRef;
using support::Status;

namespace {

template <typename Real>
const char* halves(const MemRef<const Real>& x, MemRef<Real>& even, MemRef<Real>& odd) {
  const auto in = x.view();
  for (int64_t i = 0; i < in.numel(); ++i) {
    (i % 2 ? odd : even).view().data[i / 2] = in.data[i];
  }
  return nullptr;
}

}  // namespace

extern "C" {

const char* _mlir_ciface_halves_f32(MemRef<const float>* x, MemRef<float>* even,
                                    MemRef<float>* odd) {
  return halves(*x, *even, *odd);
}

const char* _mlir_ciface_halves_f64(MemRef<const double>* x, MemRef<double>* even,
                                    MemRef<double>* odd) {
  return halves(*x, *even, *odd);
}

const char* _mlir_ciface_mix(MemRef<const float>* x, MemRef<const float>* shift,
                             MemRef<const int64_t>* terms, double scale,
                             const char* label, int64_t negate, MemRef<float>* out) {
  double constant = std::strlen(label);
  for (int64_t i = 0; i < terms->view().numel(); ++i) constant += terms->view().data[i];
  if (const auto given = optional_view(*shift)) constant += given->data[0];
  for (int64_t i = 0; i < x->view().numel(); ++i) {
    if (x->view().data[i] > 100) {
      return report(Status::invalid("x is too large for %s", label));
    }
    out->view().data[i] = (negate ? -scale : scale) * x->view().data[i] + constant;
  }
  return nullptr;
}

const char* _mlir_ciface_fill(MemRef<const float>* value, int64_t, MemRef<float>* out) {
  std::fill_n(out->view().data, out->view().numel(), value->view().data[0]);
  return nullptr;
}

void unprefixed() {}

}  // extern "C"
