// Compares this runtime's tokenizer with transformers', and asks the model for a reply.
// The argument is the folder that holds model.pte.
//
// For each text, texts.txt has a line of its tokens, a line of its size in bytes, and
// then the text.
#include <executorch/extension/llm/runner/llm_runner_helper.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "conversation.h"

namespace {

bool reads_as_transformers(const std::string& folder) {
  const auto tokenizer =
      executorch::extension::llm::load_tokenizer(folder + "/tokenizer.json");
  std::ifstream file(folder + "/selftest/texts.txt", std::ios::binary);
  size_t count = 0, wrong = 0, size = 0;
  for (std::string line; tokenizer && std::getline(file >> std::ws, line) >> size;) {
    std::istringstream numbers(line);
    const std::vector<uint64_t> wanted(std::istream_iterator<uint64_t>(numbers), {});
    std::string text(size, '\0');
    file.ignore().read(text.data(), size);
    const auto got = tokenizer->encode(text, 0, 0);
    ++count;
    if (got.ok() && *got == wanted) continue;
    std::cout << "This has other tokens than in transformers: " << text << '\n';
    ++wrong;
  }
  std::cout << wrong << " of " << count << " texts differ\n";
  return count && !wrong;
}

}  // namespace

int main(int count, char** words) {
  const std::string folder = count > 1 ? words[1] : ".";
  const auto conversation = aqlm::Conversation::load(folder);
  if (!conversation) {
    std::cout << "Cannot load model.pte and tokenizer.json from " << folder << '\n';
    return 1;
  }
  if (!reads_as_transformers(folder)) return 1;
  // Processors round differently, so the words are not compared. The logits are.
  const auto error =
      conversation->reply("Hi", [](const std::string& text) { std::cout << text; }, 4);
  std::cout << "\nreplying: " << executorch::runtime::to_string(error) << '\n';
  return error == executorch::runtime::Error::Ok ? 0 : 1;
}
