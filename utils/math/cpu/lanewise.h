// Runs a slice program's scalar code, which works on small arrays of words, in every lane of some packs.
#pragma once

#include "doppio/utils/math/cpu/pack.h"
#include "doppio/utils/math/cpu/slice_plan.h"

namespace doppio::math {

// A Words in each lane.
template <class Words>
struct Packs {
  using Acc = typename Words::value_type;
  static constexpr int kWords = std::tuple_size_v<Words>;

  std::array<Pack<Acc>, kWords> words;

  template <class PackOfWord>
  DOPPIO_INLINE static Packs Generate(const PackOfWord& pack_of_word) {
    return {ArrayOf<Pack<Acc>, kWords>(pack_of_word)};
  }

  DOPPIO_INLINE static Packs Of(const Words& value) {
    return Generate([&](int word) DOPPIO_FLAT { return PackOf(value[word]); });
  }

  DOPPIO_INLINE Words operator[](int lane) const {
    return ArrayOf<Acc, kWords>([&](int word) DOPPIO_FLAT { return words[word][lane]; });
  }
};

template <class Words>
DOPPIO_INLINE Packs<Words> Splice(const Packs<Words>& a, int count, const Packs<Words>& b) {
  return Packs<Words>::Generate([&](int word)
                                    DOPPIO_FLAT { return Splice(a.words[word], count, b.words[word]); });
}

// Packs in memory, where a loop can index their lanes. Once that loop is vectorised, the copy is optimised
// away.
template <class Words>
struct Spilled {
  using Acc = typename Words::value_type;
  static constexpr int kWords = std::tuple_size_v<Words>;

  Acc words[std::max(kWords, 1)][kLanes<Acc>];

  Spilled() = default;
  DOPPIO_INLINE explicit Spilled(const Packs<Words>& packs) {
    ForEachIndex<kWords>([&](int word) DOPPIO_FLAT { StorePack(words[word], packs.words[word]); });
  }

  DOPPIO_INLINE Words operator[](int lane) const {
    return ArrayOf<Acc, kWords>([&](int word) DOPPIO_FLAT { return words[word][lane]; });
  }
};

template <class Function, class... Words>
DOPPIO_INLINE auto Lanewise(const Function& function, const Packs<Words>&... arguments) {
  using Result = decltype(function(Words()...));
  Spilled<Result> results;
  [&](const Spilled<Words>&... lanes) DOPPIO_FLAT {
#pragma GCC unroll 1  // so that it is still a loop when the vectoriser comes, and then leaves none
    for (int lane = 0; lane < kLanes<typename Result::value_type>; ++lane) {
      const Result result = function(lanes[lane]...);
      for (size_t word = 0; word < result.size(); ++word) results.words[word][lane] = result[word];
    }
  }(Spilled<Words>(arguments)...);
  return Packs<Result>::Generate([&](int word) DOPPIO_FLAT { return LoadPack(results.words[word]); });
}

// Leaves the combination of all lanes in each.
template <class Words, class Combine, int kDistance = kLanes<typename Words::value_type> / 2>
DOPPIO_INLINE Packs<Words> AcrossLanes(const Packs<Words>& packs, const Combine& combine) {
  if constexpr (kDistance == 0) {
    return packs;
  } else {
    const auto swapped =
        Packs<Words>::Generate([&](int word) DOPPIO_FLAT { return SwapLanes<kDistance>(packs.words[word]); });
    return AcrossLanes<Words, Combine, kDistance / 2>(Lanewise(combine, packs, swapped), combine);
  }
}

// A view of one Words for each cell or column of a piece, stored word by word. Packs may overhang its ends.
template <class Words>
class Table {
  using Acc = typename Words::value_type;
  static constexpr int kWords = std::tuple_size_v<Words>;
  static constexpr int kPitch = PieceLoops::kMaxWidth + 80;  // off each other's cache sets

 public:
  struct Storage {
    alignas(64) Acc words[kLanes<Acc> + kWords * kPitch];
  };

  Table(Storage& storage) : first_(storage.words + kLanes<Acc>) {}  // NOLINT(google-explicit-constructor)

  DOPPIO_INLINE Acc* word(int64_t index) const { return first_ + index * kPitch; }

  DOPPIO_INLINE Table From(int64_t index) const {
    Table rest = *this;
    rest.first_ += index;
    return rest;
  }

  DOPPIO_INLINE Words operator[](int64_t index) const {
    return ArrayOf<Acc, kWords>([&](int word) DOPPIO_FLAT { return first_[word * kPitch + index]; });
  }

  DOPPIO_INLINE void Set(int64_t index, const Words& value) const {
    for (int word = 0; word < kWords; ++word) first_[word * kPitch + index] = value[word];
  }

  DOPPIO_INLINE Packs<Words> Load(int64_t index) const {
    return Packs<Words>::Generate([&](int word)
                                      DOPPIO_FLAT { return LoadPack(first_ + word * kPitch + index); });
  }

  DOPPIO_INLINE void Store(int64_t index, const Packs<Words>& packs) const {
    ForEachIndex<kWords>([&](int word)
                             DOPPIO_FLAT { StorePack(first_ + word * kPitch + index, packs.words[word]); });
  }

  // Up to the end of a pack.
  DOPPIO_INLINE void Fill(int count, const Words& value) const {
    for (int64_t index = 0; index < count; index += kLanes<Acc>) Store(index, Packs<Words>::Of(value));
  }

 private:
  Acc* first_;
};

}  // namespace doppio::math
