// precision="fast" for prompts: unpacks a panel of weights to integers once, and
// multiplies every token by it.
//
// Bytes are too coarse for an input with outliers. So each octet of the inputs and of
// the codebooks is first rotated by a Hadamard matrix, which spreads an outlier over
// eight features and changes no dot product.
#pragma once

#include "core/evidence.h"
#include "core/kernels/lookup.h"
#include "core/kernels/nibbles.h"

namespace aqlm {

template <typename Simd, typename Product>
class Integers {
  using Vector = typename Simd::Vector;
  using Integer = typename Product::Integer;
  using Inputs = RoundedInputs<Integer>;
  using Octet = int16_t __attribute__((vector_size(2 * kOctet)));

 public:
  // The error is predicted from an average, which takes many rows.
  static double cost(const Call& call) {
    const Layer& layer = call.layer;
    if (!call.fast || !Tables<Simd>::suit(call) || layer.in_group % kOctet != 0 ||
        layer.books > kMostBooks || layer.rows < 64 || call.tokens < Product::kTokens) {
      return kNever;
    }
    const double unpack = (0.9 * layer.books + 1) * divide_up(call.tokens, kChunk);
    const double multiply = Product::kCyclesPerOctet * padded(call.tokens);
    const double prepare = 12.0 * call.tokens + 4000.0 * layer.books / layer.groups;
    return (layer.rows * (unpack + multiply) + prepare) * (layer.in_group / kOctet);
  }

  Integers(const Call& call, Range blocks, Arena& arena)
      : call_(call),
        layer_(call.layer),
        blocks_(blocks),
        octets_(layer_.in_features() / kOctet),
        pieces_(layer_.in_group / kOctet),
        chunk_(padded(std::min(call.tokens, kChunk))),
        evidence_(call) {
    Arena after_workers = arena;  // join() has the scratch to itself.
    after_workers.take(
        fallback(call).scratch_floats(one_token(call, 0), layer_.blocks()));
    entries_ = arena.take(layer_.books * kByteCodes * layer_.in_group);
    tables_ = arena.take<Octet>(layer_.books * kByteCodes * pieces_);
    inputs_ = arena.take<Inputs>(spans(call) * chunk_);
    unpacked_ = arena.take<Unpacked>(1);
    panels_ = arena.take<Panel<Integer>>(kSpansTogether);
    sums_ = arena.take(chunk_ * kBlockRows);
    if (after_workers.used() > arena.used()) arena = after_workers;
  }

  void run(MutableFloats out) {
    round_codebooks();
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

  // Computes a token again if its outputs are too small for the rounding that they
  // carry, as when large products cancel, or are beyond a float's range.
  static void join(const Call& call, float* scratch, MutableFloats out) {
    Evidence evidence(call);
    evidence.add_up_blocks();
    for (int64_t token = 0; token < call.tokens; ++token) {
      if (evidence.is_precise(token)) continue;
      const Call one = one_token(call, token);
      const Kernel kernel = fallback(call);
      kernel.run(one, {0, kernel.reads_narrow_codes ? 1 : one.parts()}, scratch,
                 out.from(token * call.layer.rows));
    }
  }

 private:
  static constexpr int64_t kChunk = 128;  // These tokens share one unpacking.
  static constexpr int64_t kMostBooks = 16;
  // Multiplying pushes the tables out of the L1 cache, so unpacking goes in runs.
  static constexpr int64_t kSpansTogether = 8;
  static constexpr float kLeastPeak = 1e-15f;

  static int64_t padded(int64_t tokens) {
    return divide_up(tokens, Product::kTokens) * Product::kTokens;
  }

  static Kernel fallback(const Call& call) {
    return call.layer.narrow_books ? nibble_kernel<Simd>()
                                   : kernel_of<Lookup<Simd>>("lookup");
  }

  struct Measures {
    float peak;
    float squares;
  };

  static Measures rotate(float* values, int64_t count) {
    Vector peaks[2] = {}, squares[2] = {};
    for (int64_t i = 0; i < count; i += 2 * kOctet) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Vector rotated = Simd::hadamard(Simd::load(&values[i + half * kOctet]));
        Simd::store(&values[i + half * kOctet], rotated);
        peaks[half] = Simd::max(peaks[half], Simd::abs(rotated));
        squares[half] = Simd::multiply_add(rotated, rotated, squares[half]);
      }
    }
    return {std::max(kLeastPeak, Simd::largest(Simd::max(peaks[0], peaks[1]))),
            Simd::sum(squares[0] + squares[1])};
  }

  // The tables are [book][code][piece]. Short codebooks repeat, so that every byte is a
  // valid code.
  void round_codebooks() {
    const int64_t stored = layer_.entries * layer_.in_group;
    const int64_t book_floats = kByteCodes * layer_.in_group;
    float reach = 0;
    for (int64_t book = 0; book < layer_.books; ++book) {
      float* entries = &entries_[book * book_floats];
      for (int64_t copy = 0; copy < book_floats; copy += stored) {
        layer_.codebooks.read(book * stored, stored, &entries[copy]);
      }
      const Measures measures = rotate(entries, book_floats);
      reach += measures.peak + 0 * measures.squares;  // The peak may hide a NaN.
    }
    const float unit = reach / (kLargestSum - kMostBooks);
    Simd::round_to_words(entries_, layer_.books * book_floats, 1 / unit,
                         reinterpret_cast<int16_t*>(tables_));
    unit_ = unit / kOctet;  // The two rotations multiply a dot product by eight.
  }

  void round_inputs(Range tokens) {
    const int64_t width = layer_.in_features();
    for (int64_t t = 0; t < padded(tokens.size()); ++t) {
      for (int64_t span = 0; span < spans(call_); ++span) {
        Inputs& inputs = inputs_[span * chunk_ + t];
        if (t >= tokens.size()) {
          inputs = {};
          continue;
        }
        const Range features = Range{0, width}.piece(span * kSpan, kSpan);
        float x[kSpan];
        call_.x.read((tokens.first + t) * width + features.first, features.size(), x);
        std::fill(x + features.size(), x + kSpan, 0.0f);
        const Measures measures = rotate(x, kSpan);
        Product::round(x, Product::kLargestInput / measures.peak, inputs);
        inputs.step = measures.peak / Product::kLargestInput * unit_;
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
    const auto octets_of = [&](int64_t span) {
      return Range{0, octets_}.piece(span * kSpanOctets, kSpanOctets);
    };
    for (int64_t first = 0; first < spans(call_); first += kSpansTogether) {
      const Range run = Range{0, spans(call_)}.piece(first, kSpansTogether);
      for (int64_t span = run.first; span < run.end; ++span) {
        unpack(block, octets_of(span));
        Product::pack(*unpacked_, panels_[span - first]);
        weigh(panels_[span - first], evidence_.weights[block * spans(call_) + span]);
      }
      for (int64_t span = run.first; span < run.end; ++span) {
        Product::multiply({panels_[span - first], &inputs_[span * chunk_], tokens,
                           octets_of(span).size(), sums_});
      }
    }
  }

  __attribute__((noinline)) void unpack(int64_t block, Range octets) {
    const int64_t books = layer_.books, pieces = pieces_;
    const auto* codes = static_cast<const uint8_t*>(layer_.codes);
    auto* to = reinterpret_cast<Octet*>(unpacked_->weights);
    int64_t group = octets.first / pieces, piece = octets.first % pieces;
    for (int64_t octet = 0; octet < octets.size(); ++octet, to += kBlockRows) {
      const uint8_t* columns[kMostBooks];
      for (int64_t book = 0; book < books; ++book) {
        const uint64_t column = group * books + book;
        columns[book] = &codes[layer_.code_offset(column / kTileColumns, block) +
                               column % kTileColumns * kBlockRows];
        if (block + 1 < blocks_.end) __builtin_prefetch(columns[book] + kBlockCodes);
      }
      pieces == 1 ? add_entries(columns, books, tables_, 1, to)
                  : add_entries(columns, books, &tables_[piece], pieces, to);
      if (++piece == pieces) piece = 0, ++group;
    }
    std::fill_n(to, (kSpanOctets - octets.size()) * kBlockRows, Octet{});
  }

  // begin: unpack
  // One octet of each of a block's rows: a load and an addition for each code.
  __attribute__((always_inline)) static void add_entries(const uint8_t* const* columns,
                                                         int64_t books,
                                                         const Octet* tables,
                                                         int64_t stride, Octet* to) {
    for (int64_t row = 0; row < kBlockRows; row += 8) {
      Octet sums[8] = {};
      for (int64_t book = 0; book < books; ++book) {
        const Octet* table = &tables[book * kByteCodes * stride];
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) sums[i] += table[columns[book][row + i] * stride];
      }
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) to[row + i] = sums[i];
    }
  }
  // end: unpack

  void weigh(const Panel<Integer>& panel, Evidence::Rounded& total) const {
    // Each entry was rounded to a unit, and for bytes their sum again, to a step.
    const Vector again = Simd::splat(sizeof(Integer) == 1);
    Vector steps = {}, squares = {};
    for (int64_t row = 0; row < kBlockRows; row += kLanes) {
      const Vector gain = Simd::load(&scales_[row]) * Simd::load(&scales_[row]);
      const Vector step = Simd::load(&panel.steps[row]);
      steps = steps + gain * (step * step * again + Simd::splat(layer_.books));
      squares = squares + gain * Simd::load(&panel.squares[row]);
    }
    total = {Simd::sum(steps), Simd::sum(squares)};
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
  int64_t octets_;  // In a row.
  int64_t pieces_;  // Octets in an input group.
  int64_t chunk_;
  Evidence evidence_;
  float unit_ = 0;
  float scales_[kBlockRows];
  float bias_[kBlockRows];
  float* entries_;
  Octet* tables_;
  Inputs* inputs_;  // [span][token]
  Unpacked* unpacked_;
  Panel<Integer>* panels_;
  float* sums_;  // [token][kBlockRows]
};

template <typename Simd, typename Product>
constexpr Kernel integer_kernel() {
  Kernel kernel = kernel_of<Integers<Simd, Product>>("integers");
  kernel.shared_floats = Evidence::floats;
  kernel.join = Integers<Simd, Product>::join;
  return kernel;
}

}  // namespace aqlm
