#include "core/linear.h"

#include <cstdlib>

#include "core/halves.h"

namespace aqlm {
namespace {

using support::Shape;
using support::Status;

constexpr int64_t kMaxEntries = 1 << 16;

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
  const Shape& codebooks = arguments.codebooks.shape;
  const Shape& scales = arguments.scales.shape;
  const Status status = check_codebooks(codebooks);
  if (!status.ok()) return status;
  // The upper bound keeps the sizes that follow from overflowing.
  if (arguments.in_features <= 0 || arguments.in_features > INT32_MAX ||
      arguments.in_features % codebooks[3] != 0) {
    return Status::invalid("in_features must be a multiple of the group size %" PRId64
                           " between 1 and 2^31 - 1, got %" PRId64,
                           codebooks[3], arguments.in_features);
  }
  if (scales.numel() == 0 || scales != Shape{4, {scales.numel(), 1, 1, 1}}) {
    return Status::invalid("scales must have shape [rows, 1, 1, 1], got %s",
                           scales.text().c_str());
  }
  layer.codes = arguments.codes.data;
  layer.codebooks = arguments.codebooks;
  layer.scales = arguments.scales;
  layer.bias = arguments.bias ? Floats(*arguments.bias) : Floats();
  layer.books = codebooks[0];
  layer.entries = codebooks[1];
  layer.out_group = codebooks[2];
  layer.in_group = codebooks[3];
  layer.groups = arguments.in_features / layer.in_group;
  layer.rows = scales.numel();
  const bool is_narrow = arguments.format >= 2 && layer.entries == kNibbleCodes;
  layer.narrow_books = is_narrow ? layer.books : 0;
  if (is_narrow) {
    layer.narrow_codebooks = std::exchange(layer.codebooks, {});
    layer.books = divide_up(layer.books, 2);
    layer.entries = kByteCodes;
  }
  return Status::success();
}

Status check_against(const Layer& layer, const Arguments& arguments) {
  const Shape& x = arguments.x.shape;
  const int64_t width =
      arguments.transposed ? layer.out_features() : layer.in_features();
  if (x.rank == 0 || x[-1] != width) {
    return Status::invalid("x must have %" PRId64 " features, got shape %s", width,
                           x.text().c_str());
  }
  const Shape packed{4, {layer.tiles(), layer.blocks(), kTileColumns, kBlockRows}};
  if (arguments.codes.shape != packed) {
    return Status::invalid("codes must have the packed shape %s, got %s",
                           packed.text().c_str(), arguments.codes.shape.text().c_str());
  }
  if (arguments.bytes_per_code != (layer.has_byte_codes() ? 1 : 2)) {
    return Status::invalid(
        "codes must have dtype %s for codebooks of %" PRId64 " entries",
        layer.has_byte_codes() ? "uint8" : "int16", arguments.codebooks.shape[1]);
  }
  const Shape outputs{1, {layer.out_features()}};
  if (arguments.bias && arguments.bias->shape != outputs) {
    return Status::invalid("bias must have shape %s, got %s", outputs.text().c_str(),
                           arguments.bias->shape.text().c_str());
  }
  return Status::success();
}

Status choose_kernel(std::string_view name, Plan& plan) {
  const InstructionSet* set = nullptr;
  for (const InstructionSet* each :
       {avx512_kernels(), avx2_kernels(), i8mm_kernels(), dotprod_kernels(),
        neon_kernels(), portable_kernels()}) {
    if (!set && each && (name.empty() || name == each->name)) set = each;
  }
  if (!set) {
    return Status::invalid(
        "this CPU has no instruction set '%.*s'; choose %s%s%s%s%s'portable'",
        static_cast<int>(name.size()), name.data(),
        avx512_kernels() ? "'avx512' or " : "", avx2_kernels() ? "'avx2' or " : "",
        i8mm_kernels() ? "'i8mm' or " : "", dotprod_kernels() ? "'dotprod' or " : "",
        neon_kernels() ? "'neon' or " : "");
  }
  // The choice ignores the thread count, or the bits of the result would follow it.
  plan.kernel = &set->kernels.front();
  for (const Kernel& kernel : set->kernels) {
    if (kernel.name && kernel.cost(plan.call) < plan.kernel->cost(plan.call)) {
      plan.kernel = &kernel;
    }
  }
  return Status::success();
}

float* aligned(float* scratch) {
  return scratch + -reinterpret_cast<uintptr_t>(scratch) % kLineBytes / sizeof(float);
}

// The kernels for byte codes serve narrow codebooks too, once those are merged.
int64_t floats_to_merge(const Plan& plan) {
  return plan.kernel->reads_narrow_codes ? 0 : merged_floats(plan.call.layer);
}

void run_halves(const Plan& plan, const Call& call, Range parts, float* scratch,
                float* results) {
  const int64_t blocks = call.parts();
  for (const int64_t half : {0, 1}) {
    const Range own{std::max<int64_t>(parts.first - half * blocks, 0),
                    std::min(parts.end - half * blocks, blocks)};
    if (own.size() <= 0) continue;
    plan.kernel->run(half_of(call, plan.middle, half), own, scratch,
                     {results + half * plan.floats_per_half(), FloatType::Float32});
  }
}

}  // namespace

std::string_view instruction_set_from_environment() {
  const char* name = std::getenv("OPSMITH_AQLM_INSTRUCTION_SET");
  return name ? name : "";
}

Status make_plan(const Arguments& arguments, int64_t threads, Plan& plan) {
  if (arguments.format < 1 || arguments.format > kFormat) {
    return Status::invalid("the codes are in packed format %" PRId64
                           ", and this kernel reads formats 1 to %" PRId64,
                           arguments.format, kFormat);
  }
  if (arguments.precision != "exact" && arguments.precision != "fast") {
    return Status::invalid("precision must be 'exact' or 'fast', got '%.*s'",
                           static_cast<int>(arguments.precision.size()),
                           arguments.precision.data());
  }
  Call& call = plan.call;
  const Layer& layer = call.layer;
  Status status = describe_layer(arguments, call.layer);
  if (status.ok()) status = check_against(layer, arguments);
  if (!status.ok()) return status;

  call.x = arguments.x;
  call.tokens = arguments.x.shape.numel() / arguments.x.shape[-1];
  call.fast = arguments.precision == "fast";
  call.transposed = arguments.transposed;
  status = choose_kernel(arguments.instruction_set, plan);
  if (!status.ok()) return status;

  plan.out_shape = arguments.x.shape;
  plan.out_shape[-1] = call.transposed ? layer.in_features() : layer.out_features();
  plan.middle = arguments.allow_halves ? middle_group(call, *plan.kernel) : 0;
  const bool is_sliced =
      arguments.allow_halves && plan.kernel->reads_narrow_codes && call.tokens == 1;
  call.slices = is_sliced ? column_slices(layer) : 0;
  // Halves repeat no work, so a smaller share pays.
  const double least = arguments.least_cycles_per_worker / (plan.middle ? 2 : 1);
  const double worthwhile = plan.kernel->cost(call) * layer.groups / least;
  plan.share_among(static_cast<int64_t>(std::min<double>(worthwhile, threads)));
  return Status::success();
}

void Plan::share_among(int64_t count) {
  workers = std::clamp<int64_t>(count, 1, parts());
  const int64_t most = std::min(divide_up(parts(), workers), call.parts());
  // One line more, since the caller's scratch may start anywhere in a cache line.
  floats_per_worker =
      floats_to_merge(*this) + kernel->scratch_floats(call, most) + kLineFloats;
}

// Workers own disjoint outputs, so no two ever write to the same place.
void run_workers(const Plan& plan, Range workers, float* scratch, void* out) {
  if (plan.call.tokens == 0) return;
  float* shared = aligned(scratch);
  for (int64_t worker = workers.first; worker < workers.end; ++worker) {
    const Range parts{plan.parts() * worker / plan.workers,
                      plan.parts() * (worker + 1) / plan.workers};
    float* own = shared + plan.shared_floats() + worker * plan.floats_per_worker;
    Call call = floats_to_merge(plan) ? merged(plan.call, own) : plan.call;
    call.shared = shared;
    own += floats_to_merge(plan);
    if (plan.middle) {
      run_halves(plan, call, parts, own, shared);
    } else {
      plan.kernel->run(call, parts, own, {out, call.x.type});
    }
  }
}

bool finish_workers(const Plan& plan, float* scratch, void* out) {
  float* sums = aligned(scratch);
  if (plan.kernel->join && plan.shared_floats()) {
    Call call = plan.call;
    call.shared = sums;
    return plan.kernel->join(call, sums + plan.shared_floats(), {out, call.x.type});
  }
  if (!plan.middle) return false;
  const float* second = sums + plan.floats_per_half();
  const int64_t outputs = plan.call.layer.out_features();
  for (int64_t i = 0; i < outputs; ++i) sums[i] += second[i];
  MutableFloats{out, plan.call.x.type}.write(0, outputs, sums);
  return false;
}

void redo_workers(const Plan& plan, Range workers, float* scratch, void* out) {
  Call call = plan.call;
  call.shared = aligned(scratch);
  for (int64_t worker = workers.first; worker < workers.end; ++worker) {
    float* own = call.shared + plan.shared_floats() + worker * plan.floats_per_worker;
    plan.kernel->redo(call, worker, plan.workers, own, {out, call.x.type});
  }
}

}  // namespace aqlm
