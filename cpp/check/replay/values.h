// The arguments and results of a call, in a file. check/deep/recording.py is the other
// end.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "host.h"

namespace replay {

enum Tag : int64_t { kNone, kInt, kFloat, kText, kList, kTensor };

struct Value {
  Tag tag = kNone;
  // For a tensor, its dtype.
  int64_t integer = 0;
  double real = 0;
  // A list's items, or a tensor's sizes.
  std::vector<Value> items;
  // Exactly `size` bytes, so that a sanitizer sees the first one beyond them.
  char* bytes = nullptr;
  int64_t size = 0;
  std::shared_ptr<void> memory;

  // `skipped` bytes come first, which misaligns the rest.
  void allocate(int64_t count, int64_t skipped = 0) {
    void* start = allocate_aligned(skipped + count);
    memory.reset(start, std::free);
    bytes = static_cast<char*>(start) + skipped;
    size = count;
    std::memset(bytes, 0xff, count);
  }
};

struct Header {
  Tag tag;
  int64_t integer;
  double real;
  int64_t items, size, skipped;
};

inline Value read(std::FILE* file) {
  Header header;
  if (std::fread(&header, sizeof(header), 1, file) != 1) return {};
  Value value;
  value.tag = header.tag;
  value.integer = header.integer;
  value.real = header.real;
  for (int64_t i = 0; i < header.items; ++i) value.items.push_back(read(file));
  if (header.tag == kText || header.tag == kTensor) {
    value.allocate(header.size, header.skipped);
    if (header.size && std::fread(value.bytes, header.size, 1, file) != 1) std::abort();
  }
  return value;
}

inline void write(const Value& value, std::FILE* file) {
  const int64_t items = value.items.size();
  const Header header{value.tag, value.integer, value.real, items, value.size, 0};
  std::fwrite(&header, sizeof(header), 1, file);
  for (const Value& item : value.items) write(item, file);
  if (value.size) std::fwrite(value.bytes, value.size, 1, file);
}

}  // namespace replay
