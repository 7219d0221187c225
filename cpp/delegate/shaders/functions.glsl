// What GLSL lacks, or leaves undefined where PyTorch does not.

// GLSL's max and min may drop a NaN.
T larger(T a, T b) { return a > b || isnan(float(a)) ? a : b; }
T smaller(T a, T b) { return a < b || isnan(float(a)) ? a : b; }

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

// Some drivers overflow to a NaN where the result is simply 1.
float safe_tanh(float x) { return abs(x) > 10 ? sign(x) : isnan(x) ? x : tanh(x); }

// Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
float erf(float x) {
  float t = 1 / (1 + 0.3275911 * abs(x));
  float series = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
  series = t * (0.254829592 + t * (-0.284496736 + t * series));
  return sign(x) * (1 - series * exp(-x * x));
}

float gelu(float x, bool with_tanh) {
  float gate = with_tanh ? safe_tanh(0.7978845608 * (x + 0.044715 * x * x * x))
                         : erf(0.7071067812 * x);
  return 0.5 * x * (1 + gate);
}
