// Lowers the logits of tokens among the last_n of each row's history; -1 is padding.
#include "core/token_penalty.h"

namespace lab_ops::core::token_penalty {
namespace {

using Count = int32_t;
constexpr int64_t kPadding = -1;
constexpr double kLimit = 1e6;

}  // namespace

Status plan(Input logits, View<const int64_t> history, double repetition,
            double frequency, int64_t last_n, Shape& out, Scratch& scratch) {
  if (logits.shape.rank != 2 || history.shape.rank != 2) {
    return Status::invalid("logits must be [B, V], and history [B, T]");
  }
  if (history.shape[0] != logits.shape[0]) {
    return Status::invalid("history must have a row for each row of logits");
  }
  if (!(repetition >= 1 / kLimit && repetition <= kLimit &&
        std::fabs(frequency) <= kLimit)) {
    return Status::invalid("repetition or frequency is out of range");
  }
  if (last_n < 0) return Status::invalid("last_n is negative: %" PRId64, last_n);
  for (int64_t i = 0; i < history.numel(); ++i) {
    const int64_t id = history.data[i];
    if (id < kPadding || id >= logits.shape[1]) {
      return Status::invalid("history has the unknown token %" PRId64, id);
    }
  }
  out = logits.shape;
  scratch.reserve<Count>(logits.shape[1]);
  return Status::success();
}

void compute(Input logits, View<const int64_t> history, double repetition,
             double frequency, int64_t last_n, Output out, Scratch scratch) {
  const int64_t vocabulary = logits.shape[1], steps = history.shape[1];
  const int64_t recent = std::min(last_n, steps);
  const float factor = static_cast<float>(repetition);
  const float cost = static_cast<float>(frequency);
  std::copy_n(logits.data, logits.numel(), out.data);
  if (recent == 0) return;
  Count* counts = scratch.take<Count>(vocabulary);
  std::fill_n(counts, vocabulary, 0);
  for (int64_t row = 0; row < logits.shape[0]; ++row) {
    const int64_t* tokens = history.data + row * steps + (steps - recent);
    float* scores = out.data + row * vocabulary;
    for (int64_t t = 0; t < recent; ++t) {
      if (tokens[t] != kPadding) ++counts[tokens[t]];
    }
    // The history is far shorter than the vocabulary, so walk it again.
    for (int64_t t = 0; t < recent; ++t) {
      const int64_t token = tokens[t];
      if (token == kPadding) continue;
      if (counts[token] == 0) continue;
      const float score = scores[token];
      const float damped = score > 0 ? score / factor : score * factor;
      scores[token] = damped - cost * counts[token];
      // This skips the token's repeats, and leaves the table clean for the next row.
      counts[token] = 0;
    }
  }
}

}  // namespace lab_ops::core::token_penalty
