// The habits of ExecuTorch's LLM runner, which the wheel has only for Python.
#pragma once

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <functional>

namespace tokenizers {

// For a vocabulary with no merges, whose special tokens come first.
struct Tokenizer {
  using Tokens = std::vector<uint64_t>;
  std::vector<std::string> pieces;

  executorch::runtime::Result<Tokens> encode(std::string_view text, int, int) const {
    Tokens tokens;
    for (; !text.empty(); text.remove_prefix(pieces[tokens.back()].size())) {
      const auto starts = [&](auto& piece) { return text.rfind(piece, 0) == 0; };
      tokens.push_back(std::find_if(pieces.begin(), pieces.end(), starts) -
                       pieces.begin());
    }
    return tokens;
  }

  executorch::runtime::Result<std::string> decode(uint64_t, uint64_t token) const {
    return pieces[token];
  }
};

}  // namespace tokenizers

namespace executorch::extension::llm {

struct GenerationConfig {
  bool echo = true, warming = false;
  int max_new_tokens = -1;
  float temperature = 0.8f;
};

class TextLLMRunner {
 public:
  TextLLMRunner(const std::string& path,
                std::unique_ptr<tokenizers::Tokenizer> tokenizer)
      : module_(path), tokenizer_(std::move(tokenizer)) {}

  runtime::Error load() { return module_.load_forward(); }
  void reset() { position_ = 0; }
  void stop() { should_stop_ = true; }

  // It goes on from its position, and does not read the last token that it writes. Only
  // from the second token on does it heed stop() and the end token.
  runtime::Error generate(const std::string& prompt, const GenerationConfig& config,
                          const std::function<void(const std::string&)>& hear) {
    auto tokens = *tokenizer_->encode(prompt, 0, 0);
    const int64_t context = module_.get("get_max_context_len")->toInt();
    const uint64_t end = module_.get("get_eos_ids")->toInt();
    const int64_t room = context - position_ - tokens.size();
    if (room <= 0 || config.temperature != 0) return runtime::Error::InvalidArgument;
    std::fprintf(stderr, "reads from %d\n", static_cast<int>(position_));
    if (config.echo) hear(prompt);
    for (int count = 0; count < std::min<int64_t>(config.max_new_tokens, room);
         ++count) {
      tokens = {feed(tokens)};
      if (!config.warming) std::fputs(tokenizer_->pieces[tokens[0]].c_str(), stdout);
      should_stop_ = false;
      hear(tokenizer_->pieces[tokens[0]]);
      if (count && (should_stop_ || tokens[0] == end)) break;
    }
    return runtime::Error::Ok;
  }

 private:
  uint64_t feed(std::vector<uint64_t>& tokens) {
    const int count = tokens.size();
    const auto logits =
        module_
            .forward({from_blob(tokens.data(), {1, count}, aten::ScalarType::Long),
                      from_blob(&position_, {1}, aten::ScalarType::Long)})
            ->at(0)
            .toTensor();
    position_ += count;
    const float* first = logits.const_data_ptr<float>();
    return std::max_element(first, first + logits.numel()) - first;
  }

  Module module_;
  std::unique_ptr<tokenizers::Tokenizer> tokenizer_;
  int64_t position_ = 0;
  bool should_stop_ = false;
};

}  // namespace executorch::extension::llm
