// replay CALLS RESULTS NAMESPACE [twice]
// Runs recorded calls through the core in that namespace. With `twice`, two threads
// make each call at once.
#include "call.h"

namespace {

using namespace support;  // For the element types in CORES.
using replay::Value;

// The results, the arguments if the core writes to some, and the stack that it took.
Value run(std::string_view wanted, const Value& call) {
  Value record;
  record.tag = replay::kList;
  record.items = {Value(), call.items[2].integer ? call.items[0] : Value(), Value()};
  record.items[2].tag = replay::kInt;
#define CORE(space, ...)                                              \
  if (replay::Call one(call.items[0], call.items[1]);                 \
      wanted == #space &&                                             \
      one.run(space::plan __VA_ARGS__, space::compute __VA_ARGS__)) { \
    record.items[0] = one.results;                                    \
    record.items[2].integer = one.stack_bytes;                        \
    return record;                                                    \
  }
  CORES
  return record;
}

}  // namespace

int replay_calls(int count, char** words) {
  if (count < 4) return 2;
  std::FILE* calls = std::fopen(words[1], "rb");
  std::FILE* again = std::fopen(words[1], "rb");
  std::FILE* results = std::fopen(words[2], "wb");
  if (!calls || !again || !results) return 2;
  for (Value call; (call = replay::read(calls)).tag != replay::kNone;) {
    std::optional<replay::Thread> other;
    if (count > 4)
      other.emplace([&, same = replay::read(again)] { run(words[3], same); });
    const Value record = run(words[3], call);
    if (other) other->join();
    replay::write(record, results);
    std::fflush(results);
  }
  return std::fclose(results) == 0 ? 0 : 2;
}

#ifndef ON_BOARD
int main(int count, char** words) {
  return replay_calls(count, words);
}
#endif
