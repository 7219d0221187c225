// Checks the core against the definition with no framework in the process, so that it
// can run under a sanitizer or an emulator. Every buffer has its exact size, and the
// codes, padding included, are random bits.
//
// usage: sweep CASES INSTRUCTION_SET [race]
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "core/linear.h"

namespace {

using aqlm::FloatType;
using support::Shape;
using Bytes = std::vector<uint8_t>;

std::mt19937 generator(1);

int64_t one_of(std::initializer_list<int64_t> choices) {
  return choices.begin()[generator() % choices.size()];
}

size_t size_of(FloatType type) {
  return type == FloatType::Float32 ? 4 : 2;
}

// The definition's inner loops are not under test, and would take most of the time.
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

template <typename Float>
UNCHECKED void add(double* sums, double factor, const Float* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += factor * values[i];
}

UNCHECKED double dot(const double* left, const float* right, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

// Random multiples of 1/128, which all three types hold exactly.
struct Tensor {
  explicit Tensor(Shape shape)
      : shape(shape),
        type(static_cast<FloatType>(one_of({0, 0, 1, 2}))),
        values(shape.numel()),
        bytes(shape.numel() * size_of(type)) {
    for (float& value : values)
      value = (static_cast<int>(generator() % 257) - 128) / 128.0f;
    aqlm::MutableFloats{bytes.data(), type}.write(0, values.size(), values.data());
  }
  aqlm::FloatTensor view() const { return {bytes.data(), shape, type}; }

  Shape shape;
  FloatType type;
  std::vector<float> values;
  Bytes bytes;
};

struct Case {
  // Only tall cases with byte codes repay a table. Narrow ones have 16 entries.
  Case(bool tall, bool narrow)
      : books(narrow ? one_of({1, 2, 3, 4, 6, 8}) : one_of({1, 2, 2, 3, 4})),
        entries(1 << (narrow ? 4
                      : tall ? one_of({3, 8, 8, 8})
                             : one_of({1, 5, 8, 8, 9, 12, 16}))),
        out_group(tall || entries > 4096 ? 1 : one_of({1, 1, 1, 3})),
        in_group(tall ? one_of({3, 8, 8, 16})
                      : one_of({1, 5, 8, 8, 16, entries > 256 ? 12 : 32})),
        groups(tall ? one_of({1, 3, 7, 12, 15, 16, 17, 19})
                    : 1 + generator() % (narrow ? 140 : 45)),
        rows(tall ? 1100 + generator() % 1500 : 1 + generator() % 150),
        tokens(tall ? one_of({1, 1, 2, 19})
                    : one_of({0, 1, 2, 17, rows < 40 ? 131 : 7})),
        transposed(one_of({0, 0, 0, 1})),
        fast(narrow ? generator() % 4 : one_of({0, 1})),
        biased(!transposed && one_of({0, 1})),
        allow_halves(generator() % 8) {}

  // A prompt that is long enough for the integer kernel.
  struct Prompt {};
  Case(Prompt, bool narrow)
      : books(narrow ? one_of({4, 7, 8}) : one_of({1, 3, 4})),
        entries(narrow ? 16 : one_of({32, 256})),
        out_group(1),
        in_group(one_of({8, 8, 16})),
        groups(one_of({1, 9, 16, 37, 135})),
        rows(groups > 100 ? 70 : 64 + generator() % 300),
        tokens(one_of({53, 64, 131})),
        transposed(false),
        fast(true),
        biased(one_of({0, 1})),
        allow_halves(true) {}

  int64_t books, entries, out_group, in_group, groups, rows, tokens;
  bool transposed, fast, biased, allow_halves;

  int64_t inputs = groups * in_group, outputs = rows * out_group;
  int64_t blocks = (rows + 31) / 32, code_bytes = entries > 256 ? 2 : 1;
  int64_t format = one_of({1, 2, 2, 2, 2});
  int64_t per_byte = format == 2 && entries == 16 ? 2 : 1;
  int64_t per_group = (books + per_byte - 1) / per_byte;
  Shape packed{4, {(groups * per_group + 15) / 16, blocks, 16, 32}};
  Bytes codes = random_bytes(packed.numel() * code_bytes);
  Tensor x{{2, {tokens, transposed ? outputs : inputs}}};
  Tensor codebooks{{4, {books, entries, out_group, in_group}}};
  Tensor scales{{4, {rows, 1, 1, 1}}};
  Tensor bias{{1, {outputs}}};

  static Bytes random_bytes(size_t count) {
    Bytes bytes(count);
    for (uint8_t& byte : bytes) byte = generator();
    return bytes;
  }

  // The weights that one output multiplies its inputs by.
  std::vector<double> weights(int64_t output) const {
    std::vector<double> sums(inputs);
    const int64_t row = output / out_group;
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t book = 0; book < books; ++book) {
        const int64_t column = group * per_group + book / per_byte;
        const int64_t at =
            ((column / 16 * blocks + row / 32) * 16 + column % 16) * 32 + row % 32;
        const int64_t code =
            code_bytes == 1 ? codes[at] : codes[2 * at] | codes[2 * at + 1] << 8;
        const int64_t entry = book * entries + (code >> book % per_byte * 4) % entries;
        add(&sums[group * in_group], scales.values[row],
            &codebooks.values[(entry * out_group + output % out_group) * in_group],
            in_group);
      }
    }
    return sums;
  }

  std::vector<double> expected() const {
    std::vector<double> out(tokens * (transposed ? inputs : outputs));
    for (int64_t o = 0; o < outputs; ++o) {
      const std::vector<double> w = weights(o);
      for (int64_t t = 0; t < tokens; ++t) {
        if (transposed) {
          add(&out[t * inputs], x.values[t * outputs + o], w.data(), inputs);
        } else {
          out[t * outputs + o] = dot(w.data(), &x.values[t * inputs], inputs) +
                                 (biased ? bias.values[o] : 0);
        }
      }
    }
    return out;
  }

  aqlm::Arguments arguments(const char* instruction_set) const {
    return {x.view(),
            {codes.data(), packed},
            code_bytes,
            codebooks.view(),
            scales.view(),
            biased ? std::optional(bias.view()) : std::nullopt,
            inputs,
            format,
            fast ? "fast" : "exact",
            transposed,
            instruction_set,
            allow_halves};
  }
};

// Uses this many workers however small the case is. With `race`, each does all the
// work.
Bytes run(aqlm::Plan plan, int64_t workers, bool race, int& rounds) {
  plan.share_among(workers);
  std::vector<float> scratch(plan.scratch_floats(), NAN);
  Bytes out(plan.out_shape.numel() * size_of(plan.call.x.type), 0xff);
  aqlm::run(plan, scratch.data(), out.data(), [&](int64_t count, const auto& work) {
    ++rounds;
    std::vector<std::thread> threads;
    for (int64_t i = 0; i < count; ++i) {
      threads.emplace_back(work, race ? 0 : i, race ? count : i + 1);
    }
    for (std::thread& thread : threads) thread.join();
  });
  return out;
}

bool is_near(const Bytes& out, FloatType type, const std::vector<double>& expected,
             bool rounded) {
  const aqlm::Floats actual{out.data(), type};
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  constexpr double kTolerances[] = {1e-5, 0x1p-11, 0x1p-8};
  const double tolerance = rounded ? 0.015 : kTolerances[static_cast<int>(type)];
  return error <= tolerance * tolerance * size;
}

}  // namespace

int main(int count, char** words) {
  if (count < 3) return 2;
  std::map<std::string, int> uses;
  for (int index = 0; index < std::atoi(words[1]); ++index) {
    const Case test = index % 10 == 4 ? Case(Case::Prompt(), index % 20 == 4)
                                      : Case(index % 3 == 0, index % 4 == 1);
    aqlm::Plan plan;
    const support::Status status = make_plan(test.arguments(words[2]), 1, plan);
    if (!status.ok()) return std::puts(status.message()), 1;
    const std::string kernel = plan.kernel->name;
    if (plan.middle) ++uses["halves"];

    int rounds = 0;
    const Bytes out = run(plan, 1, false, rounds);
    // Counted apart, since tokens that are redone say nothing of the integer product.
    ++uses[test.transposed ? "transposed" : rounds > 1 ? "redone" : kernel];
    if (!is_near(out, test.x.type, test.expected(),
                 kernel == "shuffle" || kernel == "nibbles" || kernel == "integers")) {
      return std::printf("case %d: %s gave wrong values\n", index, kernel.c_str()), 1;
    }
    if (run(plan, 2 + index % 4, count > 3, rounds) != out) {
      return std::printf("case %d: threads changed the bits of %s\n", index,
                         kernel.c_str()),
             1;
    }
  }
  for (const auto& [kernel, cases] : uses)
    std::printf("%s: %d\n", kernel.c_str(), cases);
}
