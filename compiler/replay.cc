#include "doppio/compiler/replay.h"

namespace doppio::compiler {

bool Replays::Queue(DeviceContext& context, ArrayRef<void*> outside, void* arena,
                    c10::function_ref<void()> work) {
  constexpr size_t kMostEntries = 6;
  void* scratch = context.scratch<char>(0);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return outside.equals(entry.outside) && entry.arena == arena && entry.scratch == scratch;
  });
  if (found == entries_.end()) {
    entries_.push_front({outside.vec(), arena, scratch});
    if (entries_.size() > kMostEntries) entries_.pop_back();
    return false;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!found->launch) found->launch = context.Capture(work);
  found->launch();
  return true;
}

}  // namespace doppio::compiler
