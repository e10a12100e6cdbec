#include "doppio/compiler/arena.h"

#include <algorithm>
#include <map>

#include "doppio/utils/error.h"

namespace doppio::compiler {
namespace {

// In that order, each goes into the tightest gap that is free throughout its life.
int64_t Place(const std::vector<Lifetime*>& order) {
  std::vector<Lifetime> placed;  // by offset
  int64_t size = 0;
  for (Lifetime* next : order) {
    int64_t free_from = 0, tightest = INT64_MAX;
    for (const Lifetime& other : placed) {
      if (other.last < next->first || other.first > next->last) continue;
      if (const int64_t gap = other.offset - free_from; gap >= next->bytes && gap < tightest)
        tightest = gap, next->offset = free_from;
      free_from = std::max(free_from, other.offset + other.bytes);
    }
    if (tightest == INT64_MAX) next->offset = free_from;
    placed.insert(std::ranges::upper_bound(placed, next->offset, {}, &Lifetime::offset), *next);
    size = std::max(size, next->offset + next->bytes);
  }
  return size;
}

}  // namespace

// The largest go first. Where that leaves gaps, whatever ended on top moves up in the order, for another try.
ArenaSize PackArena(std::vector<Lifetime>& lifetimes) {
  constexpr int kMostTries = 12;
  std::map<int, int64_t> changes;
  std::vector<Lifetime*> order;
  for (int64_t total = 0; Lifetime & lifetime : lifetimes) {
    Enforce(!__builtin_add_overflow(total, lifetime.bytes, &total), "its tensors are too large");
    changes[lifetime.first] += lifetime.bytes;
    changes[lifetime.last + 1] -= lifetime.bytes;
    order.push_back(&lifetime);
  }
  ArenaSize size{INT64_MAX};
  for (int64_t live = 0; const auto& [step, change] : changes)
    size.live_bytes = std::max(size.live_bytes, live += change);

  std::ranges::stable_sort(order, std::greater(), &Lifetime::bytes);
  std::vector<Lifetime> best;
  const int64_t good_enough = size.live_bytes + size.live_bytes / 32;
  for (int tries = 0; tries < kMostTries && size.bytes > good_enough; ++tries) {
    if (const int64_t bytes = Place(order); bytes < size.bytes) size.bytes = bytes, best = lifetimes;
    std::ranges::stable_partition(
        order, [&](const Lifetime* one) { return one->offset + one->bytes > good_enough; });
  }
  lifetimes = std::move(best);
  return size;
}

}  // namespace doppio::compiler
