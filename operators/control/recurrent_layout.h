#pragma once

#include <string>
#include <vector>

#include "doppio/core/arguments.h"
#include "doppio/core/operand.h"

namespace doppio {

// How a RecurrentNetwork's arguments tie its step net to sequences, whose first axis is time.
struct RecurrentLayout {
  // A sequence that the operator makes. It starts with an input, and has a row more for each step.
  struct State {
    std::string name;
    std::string initial;
  };

  // At step t, the step net's blob is `window` rows of a sequence, from t + offset.
  struct Link {
    std::string blob;
    std::string sequence;
    int64_t offset;
    int64_t window;
  };

  // An output is a sequence's rows from `offset`, which counts from the end if it is negative.
  struct Result {
    std::string sequence;
    std::string output;
    int64_t offset;

    int64_t FirstRow(const TensorType& type) const;
  };

  std::vector<State> states;
  std::vector<Link> links;
  std::vector<Result> results;
  std::string timestep;

  explicit RecurrentLayout(const Arguments& args);

  // The first input is [steps, batch, ...]. An initial value is [size], [batch, size] or [rows, batch, size].
  static TensorType StateType(const Input& first, const Input& initial);
};

}  // namespace doppio
