#include "doppio/utils/math/order.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "doppio/utils/cpu_context.h"

namespace doppio::math {
namespace {

struct Entry {
  uint64_t key;
  int32_t column;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : column < other.column;
  }
};

// Leaves the `wanted` smallest, in any order. Once a few are known, most keys fail a single comparison.
void Select(const uint64_t* keys, int64_t columns, int64_t wanted, Entry* kept) {
  const int64_t room = 2 * wanted + 8;
  int64_t count = 0;
  int32_t column = 0;
  for (; column < std::min(room, columns); ++column) kept[count++] = {keys[column], column};
  while (count > wanted) {
    std::nth_element(kept, kept + wanted - 1, kept + count);
    const uint64_t bar = kept[wanted - 1].key;
    for (count = wanted; column < columns && count < room; ++column) {
      if (keys[column] < bar) kept[count++] = {keys[column], column};
    }
  }
}

// Digit by digit from the lowest, which keeps the order of equal keys. Returns the array that holds the
// result.
Entry* RadixSort(Entry* entries, Entry* spare, int64_t count, int key_bits) {
  constexpr int kMostBits = 11;
  const int bits = static_cast<int>(EvenPiece(key_bits, kMostBits));
  std::array<int32_t, 1 << kMostBits> starts;
  for (int shift = 0; shift < key_bits; shift += bits) {
    const auto digit = [&](const Entry& entry) { return entry.key >> shift & ((1 << bits) - 1); };
    std::fill_n(starts.begin(), 1 << bits, 0);
    for (int64_t i = 0; i < count; ++i) ++starts[digit(entries[i])];
    if (starts[digit(entries[0])] == count) continue;
    std::exclusive_scan(starts.begin(), starts.begin() + (1 << bits), starts.begin(), 0);
    for (int64_t i = 0; i < count; ++i) spare[starts[digit(entries[i])]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

void RankRow(const uint64_t* keys, const Ranking<CPUContext>::Shape& shape, Entry* entries, int32_t* order) {
  constexpr int64_t kLeastForRadix = 256;
  if (shape.wanted >= std::max(kLeastForRadix, shape.columns / 8)) {
    for (int32_t column = 0; column < shape.columns; ++column) entries[column] = {keys[column], column};
    entries = RadixSort(entries, entries + shape.columns, shape.columns, shape.key_bits);
  } else {
    Select(keys, shape.columns, shape.wanted, entries);
    std::sort(entries, entries + shape.wanted);
  }
  for (int64_t i = 0; i < shape.wanted; ++i) order[i] = entries[i].column;
}

}  // namespace

template <class Context>
RunningSums<Context>::RunningSums(Context& context, Scratch& scratch, int64_t count)
    : context_(context), count_(count), sums_(scratch.Take<int64_t>(count + 1)) {}

template <class Context>
void RunningSums<Context>::Run() const {
  sums_[0] = 0;
  std::partial_sum(values(), values() + count_, values());
}

template <class Context>
Ranking<Context>::Ranking(Context& context, Scratch& scratch, const Shape& shape)
    : context_(context),
      shape_(shape),
      keys_(scratch.Take<uint64_t>(Product({shape.rows, shape.columns}))),
      order_(scratch.Take<int32_t>(shape.rows * shape.columns)),
      spare_(scratch.Take<Entry>(std::min<int64_t>(shape.rows, context.threads()) * 2 * shape.columns)) {
  Enforce(shape.columns <= INT32_MAX, "it can sort at most {} values, not {}", INT32_MAX, shape.columns);
}

template <class Context>
void Ranking<Context>::Run() const {
  const Shape& shape = shape_;
  if (shape.rows == 0 || shape.wanted == 0) return;
  const int64_t parts = std::min<int64_t>(shape.rows, context_.threads());
  context_.ParallelFor(parts, shape.rows / parts * shape.columns, [&](int64_t begin, int64_t end) {
    Entry* entries = static_cast<Entry*>(spare_) + begin * 2 * shape.columns;
    for (int64_t row = shape.rows * begin / parts; row < shape.rows * end / parts; ++row)
      RankRow(keys_ + row * shape.columns, shape, entries, order_ + row * shape.columns);
  });
}

template class RunningSums<CPUContext>;
template class Ranking<CPUContext>;

}  // namespace doppio::math
