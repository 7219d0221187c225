// aqlm_chat FOLDER [MESSAGE...]
// Replies to each message in turn, or to each line of standard input.
#include <iostream>

#include "conversation.h"

bool answer(aqlm::Conversation& conversation, const std::string& message) {
  const auto error = conversation.reply(
      message, [](const std::string& text) { std::cout << text << std::flush; });
  std::cout << std::endl;
  if (error == executorch::runtime::Error::Ok) {
    if (conversation.stop() != aqlm::Conversation::Stop::kEnd)
      std::cerr << "[cut off]\n";
    return true;
  }
  std::cerr << "No reply: " << executorch::runtime::to_string(error)
            << ". Does the conversation still fit the model's context?\n";
  return false;
}

int main(int count, char** words) {
  const std::string folder = count > 1 ? words[1] : ".";
  const auto conversation = aqlm::Conversation::load(folder);
  if (!conversation) {
    std::cerr << "Cannot load model.pte and tokenizer.json from " << folder << '\n';
    return 2;
  }
  for (int i = 2; i < count; ++i) {
    if (!answer(*conversation, words[i])) return 1;
  }
  for (std::string line; count <= 2 && std::getline(std::cin, line);) {
    if (!line.empty() && !answer(*conversation, line)) return 1;
  }
  return 0;
}
