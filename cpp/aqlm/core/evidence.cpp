#include "core/evidence.h"

namespace aqlm {
namespace {

// Of the rows' squared error, from the Spread of each block.
float bound(const Evidence::Weights* weights, int64_t blocks, int64_t stride,
            Evidence::Spread Evidence::Weights::* part) {
  float sum = 0, peak = 0;
  double squares = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    const Evidence::Spread& spread = weights[block * stride].*part;
    sum += spread.sum, peak = std::max(peak, spread.peak);
    squares += double{spread.norm} * spread.norm;
  }
  return with_spread(sum, std::sqrt(squares), peak);
}

}  // namespace

Evidence::Evidence(const Call& call) : call_(call) {
  Arena arena(call.shared);
  signals = arena.take(call.layer.blocks() * call.tokens);
  weights = arena.take<Weights>(call.layer.blocks() * spans(call));
  inputs = arena.take<Inputs>(call.tokens * spans(call));
  doubtful_count = arena.take<int64_t>(1);
  doubtful = arena.take<int64_t>(call.tokens);
  used_ = arena.used();
}

// The first block's places are used for the totals.
void Evidence::find_doubtful() {
  const int64_t tokens = call_.tokens, blocks = call_.layer.blocks();
  const int64_t count = spans(call_);
  for (int64_t block = 1; block < blocks; ++block) {
    for (int64_t t = 0; t < tokens; ++t) signals[t] += signals[block * tokens + t];
  }
  for (int64_t span = 0; span < count; ++span) {
    weights[span].steps.sum = bound(&weights[span], blocks, count, &Weights::steps);
    weights[span].squares.sum = bound(&weights[span], blocks, count, &Weights::squares);
  }
  *doubtful_count = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    float error = 0;
    for (int64_t span = 0; span < count; ++span) {
      const Inputs x = inputs[token * count + span];
      error += weights[span].steps.sum * x.squares +
               weights[span].squares.sum * x.squared_step;
    }
    // Rounding to a step has a twelfth of its square for a variance.
    if (!keeps_promise(error / 12, signals[token]))
      doubtful[(*doubtful_count)++] = token;
  }
}

}  // namespace aqlm
