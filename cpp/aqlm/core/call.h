// What linear.cpp and the kernels know of each other.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "core/layer.h"

namespace aqlm {

inline constexpr int64_t kLanes = 8;  // Floats in a vector.
inline constexpr int64_t kBatch =
    16;  // Tokens that the kernels for prompts take at once.
inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kLineFloats = kLineBytes / sizeof(float);

struct Call {
  Layer layer;
  Floats x;
  int64_t tokens;
  bool fast;           // Whether 8-bit tables are allowed.
  bool transposed;     // x @ W, the gradient, in place of x @ W.T + bias.
  int64_t slices = 0;  // If not 0, the columns are summed in so many; see narrow.h.
  float* shared = nullptr;  // What workers leave for Kernel::join.

  // Workers divide these among them: blocks of rows, or input groups if transposed.
  int64_t parts() const { return transposed ? layer.groups : layer.blocks(); }
};

inline Call one_token(Call call, int64_t token) {
  call.tokens = 1;
  call.x = call.x.from(token * call.layer.in_features());
  return call;
}

// Bounds the sum of the rows' squared errors, from the sum, the norm and the largest of
// their variances. It is Laurent and Massart's bound, for where a few rows dominate.
inline float with_spread(float sum, float norm, float peak) {
  return sum + 4 * norm + 8 * peak;
}

// Whether such a bound keeps precision="fast" within its 1.5% of the squared outputs.
// Sums that have left a float's range tell nothing.
inline bool keeps_promise(float error, float signal) {
  return error > 1e-30f && error <= 0.014f * 0.014f * signal && std::isfinite(signal);
}

struct Range {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
  // At most `count` of its elements, from `start` on.
  Range piece(int64_t start, int64_t count) const {
    return {start, std::min(start + count, end)};
  }
};

// Hands out scratch memory in whole cache lines. Given none, it only measures.
class Arena {
 public:
  explicit Arena(float* memory = nullptr) : memory_(memory) {}

  template <typename Element = float>
  Element* take(int64_t count) {
    float* taken = memory_ ? memory_ + used_ : nullptr;
    used_ += divide_up(count * sizeof(Element), kLineBytes) * kLineFloats;
    return reinterpret_cast<Element*>(taken);
  }
  int64_t used() const { return used_; }

 private:
  float* memory_;
  int64_t used_ = 0;
};

// The cost of a call that a kernel cannot serve.
inline constexpr double kNever = std::numeric_limits<double>::infinity();

struct Kernel {
  const char* name;
  // Roughly the cycles that one input group takes. The cheapest kernel runs.
  double (*cost)(const Call& call);
  int64_t (*scratch_floats)(const Call& call, int64_t parts);
  void (*run)(const Call& call, Range parts, float* scratch, MutableFloats out);
  bool gains_from_halves;  // See halves.h.
  // Only the nibble kernel does. Its parts are the tokens, or slices of one token's
  // columns.
  bool reads_narrow_codes = false;
  // If a call has shared memory, `join` completes it once every worker is done.
  int64_t (*shared_floats)(const Call& call) = nullptr;
  // It returns whether the workers have to `redo` some of it.
  bool (*join)(const Call& call, float* scratch, MutableFloats out) = nullptr;
  void (*redo)(const Call& call, int64_t worker, int64_t workers, float* scratch,
               MutableFloats out) = nullptr;
};

// A worker is a class whose constructor takes its scratch from an arena.
template <typename Worker>
constexpr Kernel kernel_of(const char* name, bool gains_from_halves = false) {
  return {name, Worker::cost,
          [](const Call& call, int64_t parts) {
            Arena arena;
            Worker(call, {0, parts}, arena);
            return arena.used();
          },
          [](const Call& call, Range parts, float* scratch, MutableFloats out) {
            Arena arena(scratch);
            Worker(call, parts, arena).run(out);
          },
          gains_from_halves};
}

// The kernels as compiled for one instruction set. Unused places have no name.
struct InstructionSet {
  const char* name;
  std::array<Kernel, 8> kernels;
};

// Each returns null where this CPU cannot run it.
const InstructionSet* avx512_kernels();
const InstructionSet* avx2_kernels();
const InstructionSet* i8mm_kernels();
const InstructionSet* dotprod_kernels();
const InstructionSet* neon_kernels();
const InstructionSet* portable_kernels();

// The outputs that these blocks of rows make.
inline Range outputs_of(const Layer& layer, Range blocks) {
  return {blocks.first * kBlockRows * layer.out_group,
          std::min(blocks.end * kBlockRows, layer.rows) * layer.out_group};
}

// Scales one token's sums, which lie `stride` apart, adds the bias and stores them.
void finish(const Layer& layer, int64_t token, Range outputs, const float* sums,
            int64_t stride, MutableFloats out);

// The same for the batch that starts at `token`, whose sums are [output][kBatch].
void finish_batch(const Call& call, int64_t token, Range outputs, const float* sums,
                  MutableFloats out);

// Copies some features of the batch that starts at `token` as [feature][kBatch], with
// zeros for the tokens past the last.
void read_batch(const Call& call, int64_t token, Range features, float* batch);

}  // namespace aqlm
