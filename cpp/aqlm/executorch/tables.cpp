// Registers the embedding and the head with ExecuTorch. Their schemas are in
// opsmith/aqlm/deployment/operators.py.
#include "decoder/screening.h"
#include "executorch/arguments.h"

namespace aqlm::decoder {
namespace {

Layout layout_of(const Tensor& values) {
  if (values.scalar_type() != ScalarType::Byte) return Layout::Bytes;
  return values.dim() == 3 ? Layout::Planes : Layout::Nibbles;
}

Status check_table(const Tensor& values, const Tensor& exponents, int64_t width) {
  if (width < 1 || width > INT32_MAX) {
    return Status::invalid("the width must be positive, got %" PRId64, width);
  }
  const int64_t groups = divide_up(width, kTableGroup), bytes = groups * kTableGroup;
  const Layout layout = layout_of(values);
  const Status status =
      layout == Layout::Bytes
          ? check("values", values, {2, {kAny, bytes}}, ScalarType::Char)
      : layout == Layout::Nibbles
          ? check("values", values, {2, {kAny, bytes / 2}}, ScalarType::Byte)
          : check("values", values, {3, {2, kAny, bytes / 2}}, ScalarType::Byte);
  if (!status.ok()) return status;
  return check("exponents", exponents, {2, {values.size(values.dim() - 2), groups}},
               ScalarType::Char);
}

ByteTable table_of(const Tensor& values, const Tensor& exponents) {
  return {values.const_data_ptr<int8_t>(), exponents.const_data_ptr<int8_t>(),
          exponents.size(0), exponents.size(1), layout_of(values)};
}

Tensor& embedding_out(Context& context, const Tensor& tokens, const Tensor& values,
                      const Tensor& exponents, int64_t width, double factor,
                      Tensor& out) {
  if (failed(context, check("tokens", tokens, {1, {kAny}}, ScalarType::Long)) ||
      failed(context, check_table(values, exponents, width)) ||
      failed(context, resize("out", out, {2, {tokens.size(0), width}}))) {
    return out;
  }
  for (int64_t at = 0; at < tokens.size(0); ++at) {
    const int64_t token = tokens.const_data_ptr<int64_t>()[at];
    ET_KERNEL_CHECK_MSG(
        context, token >= 0 && token < exponents.size(0), InvalidArgument, out,
        "token %" PRId64 " is outside the vocabulary of %zd", token, exponents.size(0));
    look_up(table_of(values, exponents), token, width, static_cast<float>(factor),
            out.mutable_data_ptr<float>() + at * width);
  }
  return out;
}

// Checks a head's arguments, and returns x padded with zeros, or else null.
const float* prepare_head(Context& context, const Tensor& x, const Tensor& values,
                          const Tensor& exponents, Layout refused, Tensor& out) {
  if (failed(context, check("x", x, {1, {kAny}})) ||
      failed(context, check_table(values, exponents, x.size(0))) ||
      failed(context, resize("out", out, {1, {exponents.size(0)}}))) {
    return nullptr;
  }
  ET_KERNEL_CHECK_MSG(context, layout_of(values) != refused, InvalidArgument, nullptr,
                      "values in %s are for the other head",
                      refused == Layout::Bytes ? "bytes" : "planes");
  const int64_t width = 2 * pairs_of(table_of(values, exponents)) * kTableGroup;
  float* padded = take(context, width);
  if (!padded) return nullptr;
  std::fill_n(padded, width, 0.0f);
  std::copy_n(x.const_data_ptr<float>(), x.size(0), padded);
  return padded;
}

Tensor& head_out(Context& context, const Tensor& x, const Tensor& values,
                 const Tensor& exponents, Tensor& out) {
  const float* padded =
      prepare_head(context, x, values, exponents, Layout::Planes, out);
  if (!padded) return out;
  share(context, exponents.size(0), divide_up(kGrain, x.size(0)),
        [&](int64_t first, int64_t end) {
          project(table_of(values, exponents), padded, {first, end},
                  out.mutable_data_ptr<float>());
        });
  return out;
}

Tensor& screened_head_out(Context& context, const Tensor& x, const Tensor& values,
                          const Tensor& exponents, Tensor& out) {
  const float* padded = prepare_head(context, x, values, exponents, Layout::Bytes, out);
  if (!padded) return out;
  const ByteTable table = table_of(values, exponents);
  const int64_t workers = support::thread_count();
  const int64_t room = 2 * pairs_of(table) * kTableGroup;
  auto* pairs = take<RoundedPair>(context, pairs_of(table));
  int8_t* bytes = take<int8_t>(context, workers * room);
  if (!pairs || !bytes) return out;

  float* logits = out.mutable_data_ptr<float>();
  round_input(table, padded, pairs);
  share(context, table.rows, divide_up(kGrain, x.size(0)),
        [&](int64_t first, int64_t end) { score(table, pairs, {first, end}, logits); });
  const float least = threshold(table, padded, logits);
  // Likely tokens crowd the start of a vocabulary, so workers take turns.
  constexpr int64_t kTurn = 1024;
  share(context, workers, 1, [&](int64_t first, int64_t end) {
    for (int64_t worker = first; worker < end; ++worker) {
      for (int64_t row = worker * kTurn; row < table.rows; row += workers * kTurn) {
        refine(table, padded, least, Range{0, table.rows}.piece(row, kTurn),
               bytes + worker * room, logits);
      }
    }
  });
  return out;
}

EXECUTORCH_LIBRARY(opsmith_decoder, "embedding.out", embedding_out);
EXECUTORCH_LIBRARY(opsmith_decoder, "head.out", head_out);
EXECUTORCH_LIBRARY(opsmith_decoder, "screened_head.out", screened_head_out);

}  // namespace
}  // namespace aqlm::decoder
