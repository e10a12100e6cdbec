#pragma once

#include <cstdint>
#include <vector>

namespace doppio::compiler {

// Memory that is needed from one step to another, both included.
struct Lifetime {
  int first;
  int last;
  int64_t bytes;
  int64_t offset = 0;
};

struct ArenaSize {
  int64_t bytes = 0;
  int64_t live_bytes = 0;  // the most at one step, which no arena can go below
};

// Sets the offsets, so that no two that are alive together overlap.
ArenaSize PackArena(std::vector<Lifetime>& lifetimes);

}  // namespace doppio::compiler
