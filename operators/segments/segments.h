// Segments are runs of neighbouring members. A net gives them by their lengths, or by an id for each member.
#pragma once

#include "doppio/core/operator.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/order.h"
#include "doppio/utils/math/search.h"

namespace doppio {

struct Segments {
  struct Range {
    int64_t begin;
    int64_t end;

    DOPPIO_INLINE int64_t size() const { return end - begin; }
  };

  const int64_t* starts;  // of each segment, and then the end of the last
  int64_t members;

  // Always among the members, even after bad lengths.
  DOPPIO_INLINE Range operator[](int64_t segment) const {
    return {std::min(starts[segment], members), std::min(starts[segment + 1], members)};
  }
};

// The sum of lengths on the host, each cut to `longest`. For Infer.
inline int64_t SumOfLengths(const Input& lengths, int64_t longest = INT64_MAX) {
  lengths.ExpectIndexVector();
  int64_t sum = 0;
  for (const int64_t length : lengths.Integers()) {
    Enforce(length >= 0, "{} holds {}, but its values must not be negative", Quoted{lengths.name}, length);
    Enforce(!__builtin_add_overflow(sum, std::min(length, longest), &sum), "the sum of {} is too large",
            Quoted{lengths.name});
  }
  return sum;
}

// Finds segments from their lengths, and checks that those add up to the members.
template <class Context>
class LengthSegments {
 public:
  LengthSegments(Context& context, Scratch& scratch, int64_t count)
      : context_(context), count_(count), sums_(context, scratch, count) {}

  Segments Find(Indices lengths, int64_t members) const {
    Sum({lengths, members, INT64_MAX, sums_.values()});
    math::ForEach(context_, 1, CheckSum{lengths, sums_.sums() + count_, members});
    return {sums_.sums(), members};
  }

  // For lengths that Infer has checked. Those above `longest` count as that.
  Segments FindChecked(Indices lengths, int64_t longest = INT64_MAX) const {
    Sum({lengths, INT64_MAX - 1, longest, sums_.values()});
    return {sums_.sums(), INT64_MAX};
  }

  struct Read {
    Indices lengths;
    int64_t members;
    int64_t longest;
    int64_t* values;

    DOPPIO_INLINE void operator()(int64_t i) const {
      const int64_t length = std::min(lengths[i], longest);
      values[i] = lengths.Admits(length, members + 1) ? length : 0;
    }
  };

  struct CheckSum {
    InputCheck check;
    const int64_t* sum;
    int64_t members;

    DOPPIO_INLINE void operator()(int64_t /*only*/) const { check.ExpectSum(*sum, members); }
  };

 private:
  void Sum(const Read& read) const {
    math::ForEach(context_, count_, read);
    sums_.Run();
  }

  Context& context_;
  int64_t count_;
  math::RunningSums<Context> sums_;
};

// Finds segments from the members' ids, by sorting the members. Members of one segment keep their order.
template <class Context>
class IdSegments {
 public:
  IdSegments(Context& context, Scratch& scratch, int64_t members, int64_t count)
      : context_(context),
        members_(members),
        count_(count),
        ranking_(context, scratch, {1, members, members, math::BitsFor(count)}),
        starts_(scratch.Take<int64_t>(count + 1)) {}

  // Write each member's id here, or the number of segments for a member of none.
  uint64_t* ids() const { return ranking_.keys(); }

  Segments Find() const {
    ranking_.Run();
    math::ForEach(context_, count_ + 1, FindStart{ids(), order(), members_, starts_});
    return {starts_, members_};
  }

  // Which member is at each place of the segments.
  const int32_t* order() const { return ranking_.order(); }

  struct FindStart {
    const uint64_t* ids;
    const int32_t* order;
    int64_t members;
    int64_t* starts;

    DOPPIO_INLINE void operator()(int64_t segment) const {
      starts[segment] =
          PartitionPoint(members, [&](int64_t place) { return ids[order[place]] < uint64_t(segment); });
    }
  };

 private:
  Context& context_;
  int64_t members_;
  int64_t count_;
  math::Ranking<Context> ranking_;
  int64_t* starts_;
};

// Reads an input as keys below `limit`. A bad one is reported, and becomes `limit`.
struct CheckedKey {
  Indices indices;
  int64_t limit;
  uint64_t* keys;

  DOPPIO_INLINE void operator()(int64_t i) const {
    keys[i] = indices.Admits(indices[i], limit) ? indices[i] : limit;
  }
};

}  // namespace doppio
