#pragma once

#include <cmath>

namespace lessons {

// begin: math
// Starts from Winitzki's approximation, and refines it with Newton's method.
template <typename Real>
Real inverse_erf(Real y, int steps) {
  constexpr Real kPi = 3.141592653589793, kA = 0.147;
  if (std::abs(y) == 1) return y * INFINITY;
  const Real log = std::log1p(-y * y);
  const Real middle = 2 / (kPi * kA) + log / 2;
  Real x = std::copysign(std::sqrt(std::sqrt(middle * middle - log / kA) - middle), y);
  for (int step = 0; step < steps; ++step) {
    x -= (std::erf(x) - y) * std::sqrt(kPi) / 2 * std::exp(x * x);
  }
  return x;
}
// end: math

}  // namespace lessons
