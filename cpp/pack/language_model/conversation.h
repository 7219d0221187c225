// A conversation with the model, through ExecuTorch's LLM runner.
#pragma once

#include <executorch/extension/llm/runner/text_llm_runner.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace aqlm {

class Conversation {
 public:
  // Null unless the folder has a usable model.pte and tokenizer.json.
  static std::unique_ptr<Conversation> load(const std::string& folder);

  // `show` gets the reply as it comes, in whole characters. The error is
  // InvalidArgument if the message does not fit what is left of the model's context.
  // The conversation is then as it was, so try a shorter one, or forget().
  executorch::runtime::Error reply(const std::string& message,
                                   const std::function<void(const std::string&)>& show,
                                   int max_tokens = 256, float temperature = 0);

  // Why the last reply stopped.
  enum class Stop { kEnd, kMaxTokens, kContext };
  Stop stop() const { return stop_; }

  // Starts a new conversation.
  void forget() { history_.clear(); }

 private:
  Conversation() = default;
  std::string unread(const std::string& prompt);

  std::unique_ptr<executorch::extension::llm::TextLLMRunner> runner_;
  const tokenizers::Tokenizer* tokenizer_ = nullptr;  // The runner owns it.
  std::string history_;
  Stop stop_ = Stop::kEnd;
  // The text of each token in the runner's KV cache.
  std::vector<std::string> read_;
};

}  // namespace aqlm
