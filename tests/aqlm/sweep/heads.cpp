// Checks the screened head against the definition, as sweep.cpp does the layers. Every
// buffer has its exact size.
#include <cstdio>
#include <random>
#include <vector>

#include "decoder/screening.h"

namespace {

using namespace aqlm::decoder;

std::mt19937 generator(1);

struct Head {
  Head(int64_t rows, int64_t groups, Layout layout, float size)
      : values(rows * groups * (layout == Layout::Planes ? 32 : 16)),
        exponents(rows * groups),
        table{values.data(), exponents.data(), rows, groups, layout},
        x(pairs_of(table) * 64) {
    for (int8_t& value : values) value = generator();
    for (int8_t& exponent : exponents) {
      exponent = (generator() % 2 - 7) * (layout == Layout::Planes ? 1 : -6);
    }
    std::normal_distribution<float> normal(0, size / std::sqrt(groups * 32.0f));
    for (int64_t i = 0; i < groups * 32; ++i) x[i] = normal(generator);
  }

  double logit(int64_t row, bool with_low_nibbles) const {
    double sum = 0;
    for (int64_t i = 0; i < table.groups * 32; ++i) {
      const int64_t group = row * table.groups + i / 32, at = group * 16 + i % 16;
      const auto nibble = [&](int64_t place) {
        return static_cast<uint8_t>(values[place]) >> (i % 32 / 16 * 4) & 15;
      };
      const bool is_split = table.layout == Layout::Planes;
      const int low = is_split && with_low_nibbles ? nibble(at + values.size() / 2) : 8;
      const double exponent = is_split ? exponents[group] : exponents[group] / 8.0 - 12;
      sum += (16 * ((nibble(at) ^ 8) - 8) + low) * std::exp2(exponent) * x[i];
    }
    return sum;
  }

  std::vector<float> run() const {
    std::vector<RoundedPair> pairs(pairs_of(table));
    std::vector<int8_t> bytes(table.groups * 32);
    std::vector<float> out(table.rows, NAN);
    round_input(table, x.data(), pairs.data());
    score(table, pairs.data(), {0, table.rows / 3}, out.data());
    score(table, pairs.data(), {table.rows / 3, table.rows}, out.data());
    refine(table, x.data(), threshold(table, x.data(), out.data()), {0, table.rows},
           bytes.data(), out.data());
    return out;
  }

  std::vector<int8_t> values, exponents;
  ByteTable table;
  std::vector<float> x;
};

// Returns the share of rows that were read whole, or -1.
double check(const Head& head, float size) {
  const std::vector<float> out = head.run();
  double total = 0, ours = 0, divergence = 0, whole = 0, best = -INFINITY;
  bool is_best_whole = false;
  for (int64_t row = 0; row < head.table.rows; ++row) {
    const double exact = head.logit(row, true);
    const bool is_whole = std::abs(out[row] - exact) <= 1e-5 * size;
    if (!is_whole && !(std::abs(out[row] - head.logit(row, false)) < 0.04 * size))
      return -1;
    if (exact > best) best = exact, is_best_whole = is_whole;
    total += std::exp(exact), ours += std::exp(double{out[row]}), whole += is_whole;
    divergence += std::exp(exact) * (exact - out[row]);
  }
  divergence = divergence / total + std::log(ours / total);
  return is_best_whole && divergence < 0.006 ? whole / head.table.rows : -1;
}

}  // namespace

int main() {
  for (const Layout layout : {Layout::Planes, Layout::Nibbles}) {
    for (const int64_t groups : {1, 2, 5}) {
      // From a model with no opinion to one that is sure.
      for (const float size : {0.3f, 2.0f, 5.0f, 30.0f}) {
        const double share = check(Head(6001, groups, layout, size), size);
        if (share < 0.17 || share > 0.5) {
          return std::printf("%d groups of size %g: %g\n", int(groups), size, share), 1;
        }
      }
      if (check(Head(3, groups, layout, 5), 5) != 1)
        return std::puts("a small head"), 1;
      Head spoilt(2000, groups, layout, 5);
      spoilt.x[7] = NAN;
      for (const float logit : spoilt.run()) {
        if (!std::isnan(logit)) return std::puts("a NaN was lost"), 1;
      }
    }
  }
  std::puts("heads");
}
