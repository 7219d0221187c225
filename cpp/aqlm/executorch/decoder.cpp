// Registers the operators of a decoder's blocks with ExecuTorch. Their schemas, and
// what they compute, are in opsmith/aqlm/deployment/operators.py.
#include "decoder/decoder.h"

#include "executorch/arguments.h"
#include "support/boxed.h"

namespace aqlm::decoder {
namespace {

Tensor& rms_norm_out(Context& context, const Tensor& x, const Tensor& gain,
                     double epsilon, Tensor& out) {
  if (failed(context, check("x", x, {2, {kAny, kAny}})) ||
      failed(context, check("gain", gain, {1, {kAny}})) ||
      failed(context, resize("out", out, Shape::from(x.sizes())))) {
    return out;
  }
  const int64_t width = gain.size(0);
  ET_KERNEL_CHECK_MSG(context, x.size(1) % width == 0, InvalidArgument, out,
                      "a gain of %" PRId64 " does not divide a width of %zd", width,
                      x.size(1));
  rms_norm(x.const_data_ptr<float>(), gain.const_data_ptr<float>(), x.numel() / width,
           width, static_cast<float>(epsilon), out.mutable_data_ptr<float>());
  return out;
}

Tensor& gated_out(Context& context, const Tensor& gate, const Tensor& up,
                  std::string_view name, Tensor& out) {
  const auto activation = activation_named(name);
  ET_KERNEL_CHECK_MSG(context, activation.has_value(), InvalidArgument, out,
                      "there is no activation '%.*s'", static_cast<int>(name.size()),
                      name.data());
  if (failed(context, check("gate", gate, {2, {kAny, kAny}})) ||
      failed(context, check("up", up, Shape::from(gate.sizes()))) ||
      failed(context, resize("out", out, Shape::from(gate.sizes())))) {
    return out;
  }
  share(context, gate.numel(), kGrain, [&](int64_t first, int64_t end) {
    gated(*activation, gate.const_data_ptr<float>(), up.const_data_ptr<float>(),
          {first, end}, out.mutable_data_ptr<float>());
  });
  return out;
}

Status check_attention(const Attention& job, const Tensor& queries) {
  if (job.heads == 0 || job.heads % job.key_heads != 0 ||
      queries.size(1) != job.heads * job.size) {
    return Status::invalid("queries of width %zd do not suit %" PRId64
                           " key heads of size %" PRId64,
                           queries.size(1), job.key_heads, job.size);
  }
  if (job.position < 0 || job.position > job.context - job.tokens) {
    return Status::invalid("%" PRId64 " tokens at position %" PRId64
                           " do not fit the context of %" PRId64,
                           job.tokens, job.position, job.context);
  }
  if (2 * job.pairs > job.size) {
    return Status::invalid("%" PRId64
                           " frequencies are too many for heads of size %" PRId64,
                           job.pairs, job.size);
  }
  if (job.window < 1) {
    return Status::invalid("window must be positive, got %" PRId64, job.window);
  }
  return Status::success();
}

void attention_out(Context& context, const Tensor& queries, const Tensor& keys,
                   const Tensor& values, const Tensor& cache, const Tensor& position,
                   const Tensor& frequencies, int64_t window, double scale,
                   Tensor& out) {
  const bool is_half = cache.scalar_type() == ScalarType::Half;
  if (failed(context, check("queries", queries, {2, {kAny, kAny}})) ||
      failed(context, check("cache", cache, {4, {2, kAny, kAny, kAny}},
                            is_half ? ScalarType::Half : ScalarType::Float))) {
    return;
  }
  const int64_t tokens = queries.size(0), size = cache.size(3);
  const Shape narrow{2, {tokens, cache.size(1) * size}};
  if (failed(context, check("keys", keys, narrow)) ||
      failed(context, check("values", values, narrow)) ||
      failed(context, check("position", position, {1, {1}}, ScalarType::Long)) ||
      failed(context, check("frequencies", frequencies, {1, {kAny}}))) {
    return;
  }
  const Attention job{
      queries.const_data_ptr<float>(),
      keys.const_data_ptr<float>(),
      values.const_data_ptr<float>(),
      frequencies.const_data_ptr<float>(),
      {cache.mutable_data_ptr(), is_half ? FloatType::Float16 : FloatType::Float32},
      tokens,
      /*heads=*/queries.size(1) / size,
      /*key_heads=*/cache.size(1),
      size,
      /*pairs=*/frequencies.size(0),
      /*context=*/cache.size(2),
      *position.const_data_ptr<int64_t>(),
      window,
      static_cast<float>(scale)};
  if (failed(context, check_attention(job, queries)) ||
      failed(context, resize("out", out, Shape::from(queries.sizes())))) {
    return;
  }
  const int64_t work = queries.numel() * std::min(job.position + tokens, window);
  const int64_t workers =
      std::clamp<int64_t>(work / kGrain, 1, support::thread_count());
  float* scratch = take(context, workers * job.scratch_floats());
  if (!scratch) return;
  remember(job, scratch, out.mutable_data_ptr<float>());
  // Later tokens have more to look at, so workers take turns and not halves.
  share(context, workers, 1, [&](int64_t first, int64_t end) {
    for (int64_t worker = first; worker < end; ++worker) {
      attend(job, worker, workers, scratch + worker * job.scratch_floats(),
             out.mutable_data_ptr<float>());
    }
  });
}

EXECUTORCH_LIBRARY(opsmith_decoder, "rms_norm.out", rms_norm_out);
EXECUTORCH_LIBRARY(opsmith_decoder, "gated.out", gated_out);
[[maybe_unused]] const auto registered =
    support::register_boxed<attention_out>("opsmith_decoder::attention.out");

}  // namespace
}  // namespace aqlm::decoder
