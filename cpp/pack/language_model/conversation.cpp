#include "conversation.h"

#include <executorch/extension/llm/runner/llm_runner_helper.h>

#include <algorithm>
#include <numeric>

#include "turns.h"

namespace aqlm {
namespace {

namespace llm = executorch::extension::llm;
using executorch::runtime::Error;

bool contains(std::initializer_list<std::string_view> tokens, std::string_view piece) {
  return std::find(tokens.begin(), tokens.end(), piece) != tokens.end();
}

std::string trimmed(std::string text, turns::Trim trim) {
  text.erase(text.find_last_not_of(trim.right) + 1);
  return text.erase(0, text.find_first_not_of(trim.left));
}

// A token may be a part of a character. This takes the whole ones out of `bytes`, with
// U+FFFD for what can never become one.
std::string take_characters(std::string& bytes, bool is_last) {
  std::string text;
  while (!bytes.empty()) {
    const unsigned char first = bytes[0];
    const size_t length = first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    const bool can_start = first < 0x80 || (first >= 0xc2 && first <= 0xf4);
    unsigned char low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    unsigned char high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    size_t valid = 1;
    for (; can_start && valid < std::min(length, bytes.size()); ++valid) {
      const unsigned char next = bytes[valid];
      if (next < low || next > high) break;
      low = 0x80, high = 0xbf;
    }
    if (can_start && valid < length && valid == bytes.size() && !is_last) break;
    text += can_start && valid == length ? bytes.substr(0, valid) : "\xef\xbf\xbd";
    bytes.erase(0, valid);
  }
  return text;
}

}  // namespace

std::unique_ptr<Conversation> Conversation::load(const std::string& folder) {
  auto tokenizer = llm::load_tokenizer(folder + "/tokenizer.json");
  if (!tokenizer) return nullptr;
  std::unique_ptr<Conversation> conversation(new Conversation);
  conversation->tokenizer_ = tokenizer.get();
  conversation->runner_ =
      llm::create_text_llm_runner(folder + "/model.pte", std::move(tokenizer));
  if (!conversation->runner_ || conversation->runner_->load() != Error::Ok)
    return nullptr;
  return conversation;
}

// The runner keeps its position. It may go on from there only if it has read the start
// of this prompt, in the very tokens that the whole prompt has.
std::string Conversation::unread(const std::string& prompt) {
  const auto tokens = tokenizer_->encode(prompt, 0, 0);
  std::vector<std::string> pieces;
  for (size_t i = 0; tokens.ok() && i < tokens->size(); ++i) {
    const auto piece = tokenizer_->decode((*tokens)[i], (*tokens)[i]);
    pieces.push_back(piece.ok() ? *piece : "");
  }
  std::swap(pieces, read_);
  const size_t known = pieces.size();
  if (known && known < read_.size() &&
      std::equal(pieces.begin(), pieces.end(), read_.begin())) {
    std::string bytes =
        std::accumulate(read_.begin() + known, read_.end(), std::string());
    const std::string rest = take_characters(bytes, true);
    const auto again = tokenizer_->encode(rest, 0, 0);
    if (again.ok() && std::equal(again->begin(), again->end(), tokens->begin() + known,
                                 tokens->end())) {
      return rest;
    }
  }
  runner_->reset();
  return prompt;
}

Error Conversation::reply(const std::string& message,
                          const std::function<void(const std::string&)>& show,
                          int max_tokens, float temperature) {
  std::string bytes = message;
  std::string text = trimmed(take_characters(bytes, true), turns::kMessageTrim);
  if (turns::kNeedsSpace && text.rfind(' ', 0) != 0) text.insert(0, " ");
  const std::string rest =
      unread(std::string(turns::kOpening) + history_ + text + std::string(turns::kCue));

  llm::GenerationConfig config;
  config.echo = false;
  config.warming = true;  // Otherwise the runner prints the reply itself.
  config.max_new_tokens = max_tokens;
  config.temperature = temperature;
  std::string reply;
  int count = 0;
  bool has_begun = false, has_ended = false;
  const auto add = [&](const std::string& characters) {
    reply += characters;
    if (!characters.empty()) show(characters);
  };
  const Error error = runner_->generate(rest, config, [&](const std::string& piece) {
    read_.push_back(piece);
    ++count;
    has_ended |= contains(turns::kEnds, piece);
    if (has_ended) return runner_->stop();  // It would go on after a first token.
    if (contains(turns::kSpecial, piece)) return;
    bytes += piece.substr(turns::kHidesSpace && !has_begun && piece[0] == ' ');
    has_begun = true;
    add(take_characters(bytes, false));
  });
  if (error != Error::Ok) {
    read_.clear();
    return error;
  }
  stop_ = has_ended             ? Stop::kEnd
          : count == max_tokens ? Stop::kMaxTokens
                                : Stop::kContext;
  read_.pop_back();  // The runner never reads the last token that it wrote.
  add(take_characters(bytes, true));
  if (turns::kHasHistory) {
    history_ += text.append(turns::kAfterMessage);
    history_ += trimmed(reply, turns::kReplyTrim).append(turns::kAfterReply);
  }
  return Error::Ok;
}

}  // namespace aqlm
