#pragma once

#include "text_llm_runner.h"

namespace executorch::extension::llm {

inline std::unique_ptr<tokenizers::Tokenizer> load_tokenizer(const std::string& path) {
  auto tokenizer = std::make_unique<tokenizers::Tokenizer>();
  std::ifstream file(path + ".pieces", std::ios::binary);
  for (char size; file.get(size);) {
    file.read(tokenizer->pieces.emplace_back(size, '\0').data(), size);
  }
  return tokenizer->pieces.empty() ? nullptr : std::move(tokenizer);
}

inline std::unique_ptr<TextLLMRunner> create_text_llm_runner(
    const std::string& path, std::unique_ptr<tokenizers::Tokenizer> tokenizer) {
  return std::make_unique<TextLLMRunner>(path, std::move(tokenizer));
}

}  // namespace executorch::extension::llm
