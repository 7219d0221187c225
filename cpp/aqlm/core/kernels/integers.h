// precision="fast" for prompts: unpacks a panel of weights to bytes once, and
// multiplies every token by it.
#pragma once

#include "core/evidence.h"
#include "core/kernels/lookup.h"
#include "core/kernels/nibbles.h"
#include "core/kernels/unpacking.h"

namespace aqlm {

template <typename Simd, typename Product>
class Integers {
  using Vector = typename Simd::Vector;

 public:
  // The error is predicted from an average, which takes many rows.
  static double cost(const Call& call) {
    const Layer& layer = call.layer;
    if (!call.fast || !Tables<Simd>::suit(call) || !Unpacker<Simd>::suits(layer) ||
        layer.rows < 64 || call.tokens < Product::kTokens) {
      return kNever;
    }
    const double unpack = (1.15 * layer.books + 2.3) * divide_up(call.tokens, kChunk);
    const double multiply = Product::kCyclesPerOctet * padded(call.tokens);
    const double prepare = 12.0 * call.tokens + 4000.0 * layer.books / layer.groups;
    return (layer.rows * (unpack + multiply) + prepare) * (layer.in_group / kOctet);
  }

  Integers(const Call& call, Range blocks, Arena& arena)
      : call_(call),
        layer_(call.layer),
        blocks_(blocks),
        chunk_(padded(std::min(call.tokens, kChunk))),
        evidence_(call),
        unpacker_(layer_, blocks, arena),
        inputs_(arena.take<RoundedInputs>(spans(call) * chunk_)),
        panels_(arena.take<Panel>(kSpansTogether)),
        sums_(arena.take(chunk_ * kBlockRows)) {
    // redo() has all the scratch to itself, and may need more.
    const int64_t redoing =
        fallback(call).scratch_floats(one_token(call, 0), layer_.blocks());
    arena.take(std::max<int64_t>(redoing - arena.used(), 0));
  }

  void run(MutableFloats out) {
    unit_ = unpacker_.round_codebooks() / kRotated;
    for (int64_t first = 0; first < call_.tokens; first += kChunk) {
      const Range tokens = Range{0, call_.tokens}.piece(first, kChunk);
      round_inputs(tokens);
      for (int64_t block = blocks_.first; block < blocks_.end; ++block) {
        read_rows(block);
        multiply(block, padded(tokens.size()));
        store(block, tokens, out);
      }
    }
  }

  static bool join(const Call& call, float*, MutableFloats) {
    Evidence evidence(call);
    evidence.find_doubtful();
    return *evidence.doubtful_count > 0;
  }

  static void redo(const Call& call, int64_t worker, int64_t workers, float* scratch,
                   MutableFloats out) {
    const Evidence evidence(call);
    const Kernel kernel = fallback(call);
    for (int64_t i = worker; i < *evidence.doubtful_count; i += workers) {
      const Call one = one_token(call, evidence.doubtful[i]);
      kernel.run(one, {0, kernel.reads_narrow_codes ? 1 : one.parts()}, scratch,
                 out.from(evidence.doubtful[i] * call.layer.rows));
    }
  }

 private:
  static constexpr int64_t kChunk = 128;  // These tokens share one unpacking.
  // Multiplying pushes the tables out of the L1 cache, so unpacking goes in runs.
  static constexpr int64_t kSpansTogether = 8;

  static int64_t padded(int64_t tokens) {
    return divide_up(tokens, Product::kTokens) * Product::kTokens;
  }

  static Kernel fallback(const Call& call) {
    return call.layer.narrow_books ? nibble_kernel<Simd>()
                                   : kernel_of<Lookup<Simd>>("lookup");
  }

  void round_inputs(Range tokens) {
    const int64_t width = layer_.in_features();
    for (int64_t t = 0; t < padded(tokens.size()); ++t) {
      for (int64_t span = 0; span < spans(call_); ++span) {
        RoundedInputs& inputs = inputs_[span * chunk_ + t];
        if (t >= tokens.size()) {
          inputs = {};
          continue;
        }
        const Range features = Range{0, width}.piece(span * kSpan, kSpan);
        alignas(kLineBytes) float x[kSpan];
        call_.x.read((tokens.first + t) * width + features.first, features.size(), x);
        std::fill(x + features.size(), x + kSpan, 0.0f);
        const Measures measures = rotate<Simd, true>(x, kSpan);
        inputs.step = Product::round(x, measures.peak, inputs) * unit_;
        if (blocks_.first == 0) {
          evidence_.inputs[(tokens.first + t) * spans(call_) + span] = {
              inputs.step * inputs.step, measures.squares * unit_ * unit_};
        }
      }
    }
  }

  void read_rows(int64_t block) {
    const Range rows = outputs_of(layer_, {block, block + 1});
    std::fill_n(scales_, kBlockRows, 0.0f);
    std::fill_n(bias_, kBlockRows, 0.0f);
    layer_.scales.read(rows.first, rows.size(), scales_);
    if (layer_.bias.data) layer_.bias.read(rows.first, rows.size(), bias_);
  }

  void multiply(int64_t block, int64_t tokens) {
    std::fill_n(sums_, tokens * kBlockRows, 0.0f);
    for (int64_t first = 0; first < spans(call_); first += kSpansTogether) {
      const Range run = Range{0, spans(call_)}.piece(first, kSpansTogether);
      for (int64_t span = run.first; span < run.end; ++span) {
        Product::pack(unpacker_.unpack(block, span), panels_[span - first]);
        evidence_.weights[block * spans(call_) + span] = weigh(panels_[span - first]);
      }
      for (int64_t span = run.first; span < run.end; ++span) {
        Product::multiply({panels_[span - first], &inputs_[span * chunk_], tokens,
                           rotated_features(layer_, span), sums_});
      }
    }
  }

  Evidence::Weights weigh(const Panel& panel) const {
    // Before a sum was rounded to its step, each of its entries was, to a unit.
    const Vector units = Simd::splat(layer_.books * kRotated / kOctet);
    Vector steps[kBlockRows / kLanes], squares[kBlockRows / kLanes];
    for (int64_t row = 0; row < kBlockRows; row += kLanes) {
      const Vector gain = Simd::load(&scales_[row]) * Simd::load(&scales_[row]);
      const Vector step = Simd::load(&panel.steps[row]);
      steps[row / kLanes] = gain * (step * step + units);
      squares[row / kLanes] = gain * Simd::load(&panel.squares[row]);
    }
    return {spread_of(steps), spread_of(squares)};
  }

  static Evidence::Spread spread_of(const Vector (&rows)[kBlockRows / kLanes]) {
    Vector sums = {}, peaks = Simd::splat(1e-30f), squares = {};
    for (const Vector& each : rows) sums = sums + each, peaks = Simd::max(peaks, each);
    const float peak = Simd::largest(peaks);
    for (const Vector& each : rows) {
      // Its own square could overflow.
      const Vector share = each * Simd::splat(1 / peak);
      squares = squares + share * share;
    }
    return {Simd::sum(sums), peak, peak * std::sqrt(Simd::sum(squares))};
  }

  void store(int64_t block, Range tokens, MutableFloats out) {
    const Range rows = outputs_of(layer_, {block, block + 1});
    const bool is_direct = out.type == FloatType::Float32 && rows.size() == kBlockRows;
    for (int64_t t = 0; t < tokens.size(); ++t) {
      const int64_t first = (tokens.first + t) * layer_.rows + rows.first;
      float* sums = &sums_[t * kBlockRows];
      float* to = is_direct ? static_cast<float*>(out.data) + first : sums;
      Vector squares = {};
#pragma GCC unroll 4
      for (int64_t row = 0; row < kBlockRows; row += kLanes) {
        const Vector output = Simd::load(&sums[row]) * Simd::load(&scales_[row]);
        squares = Simd::multiply_add(output, output, squares);
        Simd::store(&to[row], output + Simd::load(&bias_[row]));
      }
      evidence_.signals[block * call_.tokens + tokens.first + t] = Simd::sum(squares);
      if (!is_direct) out.write(first, rows.size(), sums);
    }
  }

  const Call& call_;
  const Layer& layer_;
  Range blocks_;
  int64_t chunk_;
  Evidence evidence_;
  float unit_ = 0;
  float scales_[kBlockRows];
  float bias_[kBlockRows];
  Unpacker<Simd> unpacker_;
  RoundedInputs* inputs_;  // [span][token]
  Panel* panels_;
  float* sums_;  // [token][kBlockRows]
};

template <typename Simd, typename Product>
constexpr Kernel integer_kernel() {
  Kernel kernel = kernel_of<Integers<Simd, Product>>("integers");
  kernel.shared_floats = Evidence::floats;
  kernel.join = Integers<Simd, Product>::join;
  kernel.redo = Integers<Simd, Product>::redo;
  return kernel;
}

}  // namespace aqlm
