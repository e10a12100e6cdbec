// Prefix beam search (Hannun and others, 2014). It is all bookkeeping, so it runs on the host.
#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "doppio/operators/sequence/ctc.h"

namespace doppio {
namespace {

class BeamSearch {
 public:
  struct Result {
    std::vector<int32_t> labels;
    float probability;
  };

  BeamSearch(int64_t width, float threshold) : width_(width), threshold_(threshold) {}

  void Step(ArrayRef<float> probabilities) {
    std::vector<int32_t> likely;
    const bool prunes = std::ranges::any_of(probabilities, [&](float p) { return p > threshold_; });
    for (int32_t label = 0; label < probabilities.size(); ++label) {
      if (!prunes || probabilities[label] > threshold_) likely.push_back(label);
    }
    Chances next;
    for (const Prefix& prefix : beam_) {
      const Chance before = chances_.at(prefix);
      const int node = NodeOf(prefix);
      for (const int32_t label : likely) {
        const double p = probabilities[label];
        if (label == 0) {
          next[prefix].after_blank += p * before.total();
          continue;
        }
        const Prefix longer{node, label};
        Chance& chance = next[longer];
        chance.after_label += p * (label == prefix.label ? before.after_blank : before.total());
        if (label == prefix.label) next[prefix].after_label += p * before.after_label;
        // What the longer prefix had when it fell out of the beam counts too.
        if (const auto old = chances_.find(longer); old != chances_.end() && !old->second.in_beam) {
          chance.after_blank += probabilities[0] * old->second.total();
          chance.after_label += p * old->second.after_label;
        }
      }
    }
    chances_ = std::move(next);
    Narrow();
  }

  // Best first.
  std::vector<Result> Best(int64_t count) const {
    std::vector<Result> results;
    for (const auto& [chance, prefix] : Ranked(count))
      results.push_back({Spell(prefix), static_cast<float>(std::ldexp(chance, exponent_))});
    return results;
  }

 private:
  // One that has been in the beam, by its number, and a label more. The empty one has no parent.
  struct Prefix {
    int parent = -1;
    int32_t label = 0;

    auto operator<=>(const Prefix&) const = default;
  };

  struct Chance {
    double after_blank = 0;
    double after_label = 0;
    bool in_beam = false;

    double total() const { return after_blank + after_label; }
  };
  using Chances = std::map<Prefix, Chance>;

  int NodeOf(const Prefix& prefix) {
    const auto [entry, is_new] = numbers_.try_emplace(prefix, nodes_.size());
    if (is_new) nodes_.push_back(prefix);
    return entry->second;
  }

  std::vector<int32_t> Spell(Prefix prefix) const {
    std::vector<int32_t> labels;
    for (; prefix.parent >= 0; prefix = nodes_[prefix.parent]) labels.push_back(prefix.label);
    std::ranges::reverse(labels);
    return labels;
  }

  std::vector<std::pair<double, Prefix>> Ranked(int64_t count) const {
    std::vector<std::pair<double, Prefix>> ranked;
    for (const auto& [prefix, chance] : chances_)
      ranked.emplace_back(std::isnan(chance.total()) ? 0 : chance.total(), prefix);
    count = std::min<int64_t>(count, ranked.size());
    std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end(),
                      [&](const auto& a, const auto& b) {
                        return a.first != b.first ? a.first > b.first : Spell(a.second) < Spell(b.second);
                      });
    ranked.resize(count);
    return ranked;
  }

  // Also takes a power of two out of all chances, which would otherwise vanish in a long sequence.
  void Narrow() {
    beam_.clear();
    const auto ranked = Ranked(width_);
    for (const auto& [chance, prefix] : ranked) chances_.at(beam_.emplace_back(prefix)).in_beam = true;
    const int shift = std::isnormal(ranked[0].first) ? std::ilogb(ranked[0].first) : 0;
    exponent_ += shift;
    for (auto& [prefix, chance] : chances_) {
      chance.after_blank = std::ldexp(chance.after_blank, -shift);
      chance.after_label = std::ldexp(chance.after_label, -shift);
    }
  }

  int64_t width_;
  float threshold_;
  std::vector<Prefix> beam_ = {Prefix{}};
  Chances chances_ = {{Prefix{}, {1, 0, true}}};
  int exponent_ = 0;
  std::vector<Prefix> nodes_;
  std::map<Prefix, int> numbers_;
};

class CTCBeamSearchDecoderOp final : public Operator<CPUContext> {
 public:
  explicit CTCBeamSearchDecoderOp(const Arguments& args)
      : width_(args.Positive("beam_width", 10)),
        candidates_(args.Positive("num_candidates", 1)),
        threshold_(args.Float32("prune_threshold", 0.001F)) {}

  TensorTypes Infer(Inputs in) const override {
    ExpectCtcInputs(in);
    const Dims results = {Product({in[0].dims[1], candidates_})};
    return {{ScalarType::Int, results},
            {ScalarType::Int, {Product({results[0], in[0].dims[0]})}},
            {ScalarType::Float, results}};
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    const int64_t steps = in[0].dims[0], batch = in[0].dims[1], labels = in[0].dims[2];
    const Indices lengths(context, in, 1);
    int32_t* decoded = out[1].data<int32_t>();
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      BeamSearch search(width_, threshold_);
      const int64_t length = lengths.Length(sequence, steps);
      for (int64_t step = 0; step < length; ++step)
        search.Step({in[0].data<float>() + (step * batch + sequence) * labels, static_cast<size_t>(labels)});
      std::vector<BeamSearch::Result> results = search.Best(length > 0 ? candidates_ : 0);
      results.resize(candidates_);
      for (int64_t at = sequence * candidates_; const BeamSearch::Result& result : results) {
        decoded = std::ranges::copy(result.labels, decoded).out;
        if (out.has(2)) out[2].data<float>()[at] = result.probability;
        out[0].data<int32_t>()[at++] = static_cast<int32_t>(result.labels.size());
      }
    }
    *out[1].rows = decoded - out[1].data<int32_t>();
  }

 private:
  int64_t width_;
  int64_t candidates_;
  float threshold_;
};

DOPPIO_OPERATOR(CTCBeamSearchDecoder, CTCBeamSearchDecoderOp)
    .Doc(
        "The likeliest labellings, from probabilities that are [steps, batch, labels] with the blank at 0. "
        "It runs on the host.")
    .With(DeclareCtcDecoder)
    .Outputs({"decoded_lengths", "decoded", "[probabilities]"})
    .Arg("beam_width", "The prefixes that go on from each step. Default 10.")
    .Arg("num_candidates", "The labellings to give for each sequence. Default 1.")
    .Arg("prune_threshold", "Labels that are no likelier than this are not tried. Default 0.001.");

}  // namespace
}  // namespace doppio
