#include "doppio/utils/math/cpu/copy_rows.h"

#include "doppio/utils/math/cpu/lookahead.h"
#include "doppio/utils/math/cpu/moves.h"
#include "doppio/utils/math/cpu/run_writer.h"

namespace doppio::math {
namespace {

constexpr int64_t kBatch = 1024;  // rows that are listed together
constexpr int64_t kLeastStreamedRow = 128;
constexpr int64_t kBytesAhead = 8 << 10;
constexpr int64_t kLongestPrefetchedRow = 16 << 10;  // the hardware follows longer ones by itself

constexpr int64_t kStripBytes = 256 << 10;
constexpr int64_t kNarrowestStrip = 512;
constexpr int64_t kWidestStrip = 2048;

uint8_t* AsBytes(char* pointer) { return reinterpret_cast<uint8_t*>(pointer); }

void MoveRows(const RowCopy& copy, IntArrayRef sources, char* to, Lookahead& ahead) {
  DispatchMove(copy.row_bytes, [&]<int kMove>() {
    const char* x = copy.x;
    const int64_t row_bytes = copy.row_bytes;
    char* next = to;
    for (const int64_t row : sources) {
      ahead.Advance(row_bytes);
      if (row >= 0) CopyByMoves<kMove>(x + row * row_bytes, row_bytes, next);
      next += row_bytes;
    }
  });
}

// Only the first `known_rows` of x are sure to exist.
void StreamRows(const RowCopy& copy, IntArrayRef sources, int64_t known_rows, char* to, Lookahead& ahead) {
  constexpr int kStretch = 1024;
  const auto* x = reinterpret_cast<const uint8_t*>(copy.x);
  const int64_t row_bytes = copy.row_bytes;
  RunWriter<uint8_t> writer(std::ssize(sources) * row_bytes, true);
  for (const int64_t row : sources) {
    for (auto [start, count] : Stretches<kStretch>(row_bytes)) {
      ahead.Advance(count);
      const int64_t offset = row * row_bytes + start;
      const bool has_margins = offset >= kPackBytes && offset + count + kPackBytes <= known_rows * row_bytes;
      uint8_t spare[2 * kStretch];
      writer.Copy(AsBytes(to + start), count,
                  has_margins ? x + offset : WithMargins(x + offset, count, spare));
    }
    to += row_bytes;
  }
}

void CopyInOrder(const RowCopy& copy, int64_t begin, int64_t end) {
  const int64_t row_bytes = copy.row_bytes;
  const int64_t bytes = copy.rows * row_bytes;
  const bool prefetches = bytes >= kPrefetchedBytes && row_bytes <= kLongestPrefetchedRow;
  const bool streams = BypassesCaches(copy.y, bytes) && row_bytes >= kLeastStreamedRow;
  const int64_t lead = std::clamp<int64_t>(kBytesAhead / row_bytes, 4, 32);
  int64_t list[kBatch];
  for (int64_t first = begin; first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    copy.list(first, count, list);
    const IntArrayRef sources(list, count);
    Lookahead ahead({copy.x}, 1);
    if (prefetches && lead < count) ahead.Aim({0, count - lead, row_bytes, row_bytes, list + lead});
    if (streams && std::ranges::min(sources) >= 0) {
      StreamRows(copy, sources, std::ranges::max(sources) + 1, copy.y + first * row_bytes, ahead);
    } else {
      MoveRows(copy, sources, copy.y + first * row_bytes, ahead);
    }
  }
}

// Seen as a matrix of `period` columns, rows stay in their column. So a strip of x holds all that the same
// strip of y needs, and is fetched in whole runs rather than a row at a time.
void CopyByStrips(const RowCopy& copy, int64_t width, int64_t begin, int64_t end) {
  constexpr int64_t kRunsAhead = 8;
  const int64_t height = copy.rows / copy.period;
  const int64_t pitch = copy.period * copy.row_bytes;
  const auto width_at = [&](int64_t column) { return std::min(width, copy.period - column); };
  Lookahead ahead({copy.x}, 1);
  int64_t list[kBatch];
  alignas(kCacheLine) char buffer[kWidestStrip + 2 * kCacheLine];
  for (int64_t column = begin * width; column < end * width; column += width) {
    if (const int64_t next = column + width; next < end * width)
      ahead.Aim({next * copy.row_bytes, height, width_at(next) * copy.row_bytes, pitch});
    const int64_t count = width_at(column);
    RunWriter<uint8_t> writer(count * copy.row_bytes, BypassesCaches(copy.y, height * pitch));
    for (int64_t run = 0; run < height; ++run) {
      uint8_t* to = AsBytes(copy.y + run * pitch + column * copy.row_bytes);
      if (run + kRunsAhead < height) writer.Expect(to + kRunsAhead * pitch);
      copy.list(run * copy.period + column, count, list);
      MoveRows(copy, IntArrayRef(list, count), buffer + kCacheLine, ahead);
      writer.Copy(to, count * copy.row_bytes, AsBytes(buffer + kCacheLine));
    }
  }
}

// In rows, or 0 if strips do not pay.
int64_t StripWidth(const RowCopy& copy) {
  if (copy.period == 0 || copy.rows * copy.row_bytes < kPrefetchedBytes) return 0;
  const int64_t bytes = std::clamp(kStripBytes * copy.period / copy.rows, kNarrowestStrip, kWidestStrip);
  const int64_t width = std::min(bytes / copy.row_bytes, kBatch);
  return 2 * copy.row_bytes < kNarrowestStrip && 8 * width <= copy.period ? width : 0;
}

}  // namespace

void CopyRows(CPUContext& context, const RowCopy& copy) {
  if (copy.row_bytes == 0) return;
  const int64_t width = StripWidth(copy);
  const int64_t items = width > 0 ? CeilDiv(copy.period, width) : copy.rows;
  const int64_t rows_of_item = width > 0 ? copy.rows / items : 1;
  context.ParallelFor(items, CeilDiv(rows_of_item * copy.row_bytes, 4), [&](int64_t begin, int64_t end) {
    width > 0 ? CopyByStrips(copy, width, begin, end) : CopyInOrder(copy, begin, end);
    EndStreaming();
  });
}

}  // namespace doppio::math
