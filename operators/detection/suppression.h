// Non-maximum suppression, by one team.
#pragma once

#include "doppio/operators/detection/boxes.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/order.h"

namespace doppio {

// The score of a candidate that is out of the running.
inline constexpr float kOut = math::kBottom<float>;

// For ranking scores, best first.
struct ScoreKeys {
  const float* scores;
  uint64_t* keys;

  DOPPIO_INLINE void operator()(int64_t /*only*/, math::Strip strip) const {
    strip.Each([&](int /*slot*/, int64_t i) { keys[i] = math::FallingKeyOf(scores[i]); });
  }
};

// Lists of candidates, side by side, with an array for each coordinate.
struct Candidates {
  int64_t total;
  float* coordinates;
  float* scores;
  int32_t* kept;       // by Suppression: the places of the winners in their list, best first,
  float* kept_scores;  // and their scores

  Candidates(Scratch& scratch, int64_t total)
      : total(total),
        coordinates(scratch.Take<float>(Product({total, 5}))),
        scores(scratch.Take<float>(total)),
        kept(scratch.Take<int32_t>(total)),
        kept_scores(scratch.Take<float>(total)) {}

  DOPPIO_INLINE Box BoxAt(BoxFormat format, int64_t at) const { return format.Load(coordinates + at, total); }
};

struct Suppression {
  // What becomes of the score of a box that overlaps a winner.
  enum class Decay : uint8_t { kHard, kLinear, kGaussian };

  BoxFormat format;
  float threshold;
  int64_t most;  // winners
  Decay decay = Decay::kHard;
  float sigma = 1;
  float least_score = kOut;

  // These two return the number of winners in the list from `start`. All members store the same values for
  // them.
  DOPPIO_INLINE int64_t Run(math::Team team, const Candidates& all, int64_t start, int64_t count) const {
    float* const scores = all.scores + start;
    int64_t winners = 0;
    for (; winners < most; ++winners) {
      const math::Champion<float> best = team.Best(count, [&](int64_t i) { return scores[i]; });
      if (best.score == kOut) break;
      all.kept[start + winners] = static_cast<int32_t>(best.index);
      all.kept_scores[start + winners] = best.score;
      team.Once([&] { scores[best.index] = kOut; });
      if (winners + 1 < most) Punish(team, all, start, 0, count, all.BoxAt(format, start + best.index));
    }
    return winners;
  }

  // For hard suppression of a list that is sorted. The winners' boxes move to its front. It goes a batch at a
  // time, so the candidates behind the last winner cost nothing.
  DOPPIO_INLINE int64_t RunSorted(math::Team team, const Candidates& all, int64_t start,
                                  int64_t count) const {
    constexpr int64_t kBatch = 256;
    float* const scores = all.scores + start;
    int64_t winners = 0;
    for (int64_t begin = 0; begin < count && winners < most; begin += kBatch) {
      const int64_t end = std::min(begin + kBatch, count);
      team.Each(begin, end, [&](int64_t i) {
        if (scores[i] != kOut && OverlapsAny(all, start, winners, all.BoxAt(format, start + i)))
          scores[i] = kOut;
      });
      for (int64_t next = begin; next < end && winners < most; ++next) {
        if (scores[next] == kOut) continue;
        const Box winner = all.BoxAt(format, start + next);
        all.kept_scores[start + winners] = scores[next];
        format.Store(winner, all.coordinates + start + winners++, all.total);
        Punish(team, all, start, next + 1, end, winner);
      }
    }
    return winners;
  }

 private:
  DOPPIO_INLINE bool OverlapsAny(const Candidates& all, int64_t start, int64_t count, const Box& box) const {
    int overlaps = 0;
    if (format.rotated) {
      for (int64_t i = start; i < start + count && overlaps == 0; ++i)
        overlaps = RotatedOverlap(all.BoxAt(format, i), box) <= threshold ? 0 : 1;
    } else {
      const BoxFormat upright{false, format.plus_one};
      for (int64_t i = start; i < start + count; ++i)
        overlaps |= UprightOverlap(all.BoxAt(upright, i), box, upright.plus_one) <= threshold ? 0 : 1;
    }
    return overlaps != 0;
  }

  DOPPIO_INLINE void Punish(math::Team team, const Candidates& all, int64_t start, int64_t begin, int64_t end,
                            const Box& winner) const {
    float* const scores = all.scores + start;
    const auto with = [&](const auto& decayed) {
      if (format.rotated) {
        return team.Each(begin, end, [&](int64_t i) {
          if (scores[i] != kOut)
            scores[i] = decayed(scores[i], RotatedOverlap(winner, all.BoxAt(format, start + i)));
        });
      }
      team.Each(begin, end, [&, upright = BoxFormat{false, format.plus_one}](int64_t i) {
        scores[i] =
            decayed(scores[i], UprightOverlap(winner, all.BoxAt(upright, start + i), upright.plus_one));
      });
    };
    const auto if_enough = [&](float score) { return score >= least_score ? score : kOut; };
    if (decay == Decay::kHard)
      return with([&](float score, float overlap) { return overlap <= threshold ? score : kOut; });
    if (decay == Decay::kLinear)
      return with([&](float score, float overlap) {
        return if_enough(score * (overlap > threshold ? 1 - overlap : 1));
      });
    with(
        [&](float score, float overlap) { return if_enough(score * math::Exp(-overlap * overlap / sigma)); });
  }
};

}  // namespace doppio
