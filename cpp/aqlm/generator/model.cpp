#include "model.h"

#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <filesystem>

namespace generator {
namespace {

using executorch::aten::ScalarType;
using executorch::aten::SizesType;
using executorch::extension::from_blob;
using executorch::extension::Module;
using executorch::runtime::Error;
using Sizes = std::vector<SizesType>;

constexpr int64_t kFormat = 3;

void require(Error error, const std::string& step) {
  if (error == Error::Ok) return;
  throw std::runtime_error(step + " failed: " + executorch::runtime::to_string(error));
}

}  // namespace

// The weights are mapped, not read: the file's pages are their only copy.
Model::Model(const std::string& file)
    : file_(file), module_(file, Module::LoadMode::Mmap) {
  if (!std::filesystem::is_regular_file(file))
    throw Unusable("there is no file " + file);
  using Verification = executorch::runtime::Program::Verification;
  if (module_.load(Verification::InternalConsistency) != Error::Ok) {
    throw Unusable(file + " is truncated, damaged or not a .pte file");
  }
  if (const int64_t format = constant("get_opsmith_format");
      format < 1 || format > kFormat) {
    throw Unusable(file + " is in format " + std::to_string(format) +
                   ", and this generator reads formats 1 to " +
                   std::to_string(kFormat));
  }
  context_ = constant("get_max_context_len");
  chunk_ = std::max<int64_t>(constant("get_max_seq_len"), 1);
  vocabulary_ = constant("get_vocab_size");
  const auto ends = module_.execute("get_eos_ids");
  require(ends.error(), "reading the end tokens");
  for (const auto& end : *ends) {
    if (end.isInt()) ends_.push_back(end.toInt());
  }
  load_forward();
}

int64_t Model::constant(const char* name) {
  const auto value = module_.get(name);
  if (!value.ok() || !value->isInt()) {
    throw Unusable(file_ + " was not written by `opsmith aqlm export`: it lacks " +
                   name);
  }
  return value->toInt();
}

// Module would fill its buffers with zeros. Left untouched, the part of the KV cache
// that a text has not reached takes no memory.
void Model::load_forward() {
  const auto meta = module_.method_meta("forward");
  require(meta.error(), "finding forward");
  const auto tokens = meta->input_tensor_meta(0);
  require(tokens.error(), "finding forward's tokens");
  is_batched_ = tokens->sizes().size() == 2;
  for (size_t i = 0; i < meta->num_memory_planned_buffers(); ++i) {
    const size_t bytes = meta->memory_planned_buffer_size(i).get();
    spans_.emplace_back(buffers_.emplace_back(new uint8_t[bytes]).get(), bytes);
  }
  planned_ = std::make_unique<executorch::runtime::HierarchicalAllocator>(
      executorch::runtime::Span(spans_.data(), spans_.size()));
  require(module_.load_forward(planned_.get()), "loading forward");
}

// begin: feed
int64_t Model::feed(Tokens tokens) {
  int64_t likeliest = 0;
  // A prompt goes in chunks: each decodes the weights once for many tokens.
  for (size_t done = 0; done < tokens.size(); done += chunk_) {
    const SizesType count = std::min<size_t>(chunk_, tokens.size() - done);
    const auto shape = is_batched_ ? Sizes{1, count} : Sizes{count};
    const auto ids = from_blob(&tokens[done], shape, ScalarType::Long);
    const auto position = from_blob(&position_, {1}, ScalarType::Long);
    const auto outputs = module_.forward({ids, position});
    require(outputs.error(), "running forward");
    position_ += count;

    const auto logits = outputs->at(0).toTensor();
    const float* first = logits.const_data_ptr<float>();
    likeliest = std::max_element(first, first + logits.numel()) - first;
  }
  return likeliest;
}
// end: feed

bool Model::ends_text(int64_t token) const {
  return std::find(ends_.begin(), ends_.end(), token) != ends_.end();
}

}  // namespace generator
