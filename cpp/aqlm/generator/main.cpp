// Continues a prompt of token ids, greedily, with no Python and no libtorch.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <iostream>
#include <iterator>
#include <sstream>

#include <executorch/runtime/platform/platform.h>

#include "model.h"

namespace generator {
namespace {

using Clock = std::chrono::steady_clock;

constexpr char kUsage[] =
    "usage: aqlm_generate MODEL.pte [--max-tokens N] [--ignore-eos] [ID...]\n"
    "Ids are separated by spaces or commas. With none, they are read from standard\n"
    "input. New ids go to standard output, and speeds to standard error.";

struct Request {
  std::string file;
  Tokens prompt;
  int64_t max_tokens = 128;
  bool ignore_eos = false;
};

int64_t number(const std::string& word, const char* what) {
  int64_t value = -1;
  const auto [end, error] =
      std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || value < 0) {
    throw Unusable("'" + word.substr(0, 40) + "' is not " + what);
  }
  return value;
}

// Takes what Python prints for a list, too.
Tokens parse_ids(std::string text) {
  if (text.rfind("\xef\xbb\xbf", 0) == 0) text.erase(0, 3);
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c == ',' || c == '[' || c == ']'; },
      ' ');
  Tokens ids;
  std::istringstream words(text);
  for (std::string word; words >> word;) ids.push_back(number(word, "a token id"));
  return ids;
}

Request parse(const std::vector<std::string>& words) {
  Request request;
  std::string ids;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == "--max-tokens" && i + 1 < words.size()) {
      request.max_tokens = number(words[++i], "a number of tokens");
    } else if (words[i] == "--ignore-eos") {
      request.ignore_eos = true;
    } else if (words[i].rfind("--", 0) == 0) {
      throw Unusable("cannot use " + words[i] + "\n" + kUsage);
    } else if (request.file.empty()) {
      request.file = words[i];
    } else {
      ids += words[i] + " ";
    }
  }
  if (request.file.empty()) throw Unusable(std::string("name a model\n") + kUsage);
  if (request.max_tokens == 0) throw Unusable("--max-tokens must be at least 1");
  if (ids.empty()) ids.assign(std::istreambuf_iterator<char>(std::cin), {});
  request.prompt = parse_ids(ids);
  return request;
}

void check_prompt(const Tokens& prompt, const Model& model) {
  if (prompt.empty()) throw Unusable("the prompt has no tokens");
  if (static_cast<int64_t>(prompt.size()) > model.context()) {
    throw Unusable("the prompt has " + std::to_string(prompt.size()) +
                   " tokens, but the model was exported with a context of " +
                   std::to_string(model.context()));
  }
  const int64_t largest = *std::max_element(prompt.begin(), prompt.end());
  if (largest >= model.vocabulary()) {
    throw Unusable("token " + std::to_string(largest) +
                   " is outside the vocabulary of " +
                   std::to_string(model.vocabulary()));
  }
}

void report(const char* what, int64_t tokens, Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  std::fprintf(stderr, "%s: %" PRId64 " tokens, %.1f tokens/s\n", what, tokens,
               tokens ? tokens / seconds : 0.0);
}

// The runtime's errors name a cause. Its notes about the CPU would only bury them.
void log_only_errors() {
  using executorch::runtime::PalImpl;
  executorch::runtime::register_pal(PalImpl::create(
      [](et_timestamp_t, et_pal_log_level_t level, const char*, const char*, size_t,
         const char* message, size_t) {
        if (level == kError || level == kFatal) std::cerr << message << '\n';
      },
      __FILE__));
}

// begin: generate
void generate(const Request& request) {
  Model model(request.file);
  check_prompt(request.prompt, model);
  const int64_t prompt_size = request.prompt.size();

  const auto start = Clock::now();
  int64_t token = model.feed(request.prompt);
  const auto prompt_done = Clock::now();

  int64_t steps = 0;
  const auto finished = [&] {
    return steps + 1 == request.max_tokens ||
           (model.ends_text(token) && !request.ignore_eos);
  };
  std::cout << token << std::flush;
  for (; !finished() && prompt_size + steps < model.context(); ++steps) {
    token = model.feed({token});
    std::cout << ' ' << token << std::flush;
  }
  std::cout << std::endl;

  if (!finished()) std::cerr << "stopped: the context is full\n";
  report("prompt", prompt_size, prompt_done - start);
  report("generation", steps, Clock::now() - prompt_done);
}
// end: generate

}  // namespace
}  // namespace generator

int main(int count, char** words) {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (count == 2 && (arguments[0] == "--help" || arguments[0] == "-h")) {
    std::cout << generator::kUsage << '\n';
    return 0;
  }
  generator::log_only_errors();
  try {
    generator::generate(generator::parse(arguments));
  } catch (const generator::Unusable& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
