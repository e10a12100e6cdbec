#pragma once

#include <c10/util/FunctionRef.h>

#include <list>
#include <vector>

#include "doppio/utils/context.h"

namespace doppio::compiler {

// A program's work, captured for each set of addresses that it has met twice. A few such sets take turns, as
// outputs alternate between two buffers.
class Replays {
 public:
  // Queues the captured work and returns true, unless these addresses are new.
  bool Queue(DeviceContext& context, ArrayRef<void*> outside, void* arena, c10::function_ref<void()> work);

 private:
  struct Entry {
    std::vector<void*> outside;
    void* arena;
    void* scratch;
    std::function<void()> launch{};
  };

  std::list<Entry> entries_;  // the last one used is first
};

}  // namespace doppio::compiler
