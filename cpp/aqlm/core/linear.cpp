#include "core/linear.h"

#include <algorithm>

#include "core/kernels.h"

namespace aqlm {
namespace {

using support::Shape;
using support::Status;

constexpr int64_t kMaxEntries = 1 << 16;
// Below this many codes, waking another thread costs more than it saves.
constexpr int64_t kMinCodesPerWorker = 1 << 15;

bool uses_tables(const Layer& layer) {
  return layer.entries <= kByteCodes && layer.out_group == 1;
}

Status check_codebooks(const Shape& shape) {
  if (shape.rank != 4 || shape.numel() == 0) {
    return Status::invalid(
        "codebooks must have shape [books, entries, out_group, in_group], got %s",
        shape.text().c_str());
  }
  const int64_t entries = shape[1];
  if (entries < 2 || entries > kMaxEntries || (entries & (entries - 1)) != 0) {
    return Status::invalid("a codebook must have 2^1 to 2^16 entries, got %" PRId64,
                           entries);
  }
  return Status::success();
}

Status describe_layer(const Arguments& arguments, Layer& layer) {
  const Shape& x = arguments.x.shape;
  const Shape& codebooks = arguments.codebooks.shape;
  const Status status = check_codebooks(codebooks);
  if (!status.ok()) return status;
  if (x.rank == 0 || x[-1] == 0 || x[-1] % codebooks[3] != 0) {
    return Status::invalid("x must end in whole groups of %" PRId64 ", got shape %s",
                           codebooks[3], x.text().c_str());
  }
  if (arguments.scales.shape != Shape{4, {arguments.scales.numel(), 1, 1, 1}}) {
    return Status::invalid("scales must have shape [rows, 1, 1, 1], got %s",
                           arguments.scales.shape.text().c_str());
  }
  layer.codes = arguments.codes.data;
  layer.codebooks = arguments.codebooks.data;
  layer.scales = arguments.scales.data;
  layer.bias = arguments.bias ? arguments.bias->data : nullptr;
  layer.books = codebooks[0];
  layer.entries = codebooks[1];
  layer.out_group = codebooks[2];
  layer.in_group = codebooks[3];
  layer.groups = x[-1] / layer.in_group;
  layer.rows = arguments.scales.numel();
  return Status::success();
}

Status check_against(const Layer& layer, const Arguments& arguments) {
  if (arguments.in_features != layer.in_features()) {
    return Status::invalid("x must have %" PRId64 " features, got shape %s",
                           arguments.in_features, arguments.x.shape.text().c_str());
  }
  const Shape packed{4, {layer.tiles(), layer.blocks(), kTileColumns, kBlockRows}};
  if (arguments.codes.shape != packed) {
    return Status::invalid("codes must have the packed shape %s, got %s",
                           packed.text().c_str(), arguments.codes.shape.text().c_str());
  }
  if (arguments.bytes_per_code != (layer.entries <= kByteCodes ? 1 : 2)) {
    return Status::invalid(
        "codes must have dtype %s for codebooks of %" PRId64 " entries",
        layer.entries <= kByteCodes ? "uint8" : "int16", layer.entries);
  }
  const Shape outputs{1, {layer.out_features()}};
  if (arguments.bias && arguments.bias->shape != outputs) {
    return Status::invalid("bias must have shape %s, got %s", outputs.text().c_str(),
                           arguments.bias->shape.text().c_str());
  }
  return Status::success();
}

}  // namespace

Status make_plan(const Arguments& arguments, int64_t threads, Plan& plan) {
  if (arguments.format != kFormat) {
    return Status::invalid("the codes are in packed format %" PRId64
                           ", and this kernel reads format %" PRId64,
                           arguments.format, kFormat);
  }
  if (arguments.precision != "exact") {
    return Status::invalid("precision must be 'exact', got '%.*s'",
                           static_cast<int>(arguments.precision.size()),
                           arguments.precision.data());
  }
  const Layer& layer = plan.layer;
  Status status = describe_layer(arguments, plan.layer);
  if (status.ok()) status = check_against(layer, arguments);
  if (!status.ok()) return status;

  plan.x = arguments.x.data;
  plan.tokens = arguments.x.numel() / layer.in_features();
  plan.out_shape = arguments.x.shape;
  plan.out_shape[-1] = layer.out_features();
  const int64_t worthwhile = plan.tokens * arguments.codes.numel() / kMinCodesPerWorker;
  plan.workers = std::max<int64_t>(1, std::min({threads, layer.blocks(), worthwhile}));
  plan.floats_per_worker = uses_tables(layer) ? lookup_scratch_floats(layer) : 0;
  return Status::success();
}

// Workers own disjoint rows, so no two ever write the same output.
void run_workers(const Plan& plan, int64_t first, int64_t end, float* scratch,
                 float* out) {
  const Layer& layer = plan.layer;
  const Share share{plan.x, out, plan.tokens, layer.blocks() * first / plan.workers,
                    layer.blocks() * end / plan.workers};
  if (uses_tables(layer)) {
    lookup_kernel(layer, share, scratch + first * plan.floats_per_worker);
  } else {
    direct_kernel(layer, share);
  }
}

}  // namespace aqlm
