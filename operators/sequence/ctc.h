#pragma once

#include "doppio/core/operator.h"

namespace doppio {

// What both CTC decoders take: scores as [steps, batch, labels], of which label 0 is the blank, and lengths.
inline void ExpectCtcInputs(Inputs in) {
  const Input& scores = in[0];
  scores.ExpectType(kFloat32);
  scores.ExpectRank(3, 3);
  if (scores.dims[2] == 0) scores.Refuse("have at least the blank label");
  if (!in.has(1)) return;
  in[1].ExpectType(kIndices);
  in[1].ExpectCount(scores.dims[1]);
}

inline void DeclareCtcDecoder(OperatorSchema& schema) {
  schema.Inputs({"scores", "[lengths]"}).BoundsRows().ChecksIndices(1);
}

}  // namespace doppio
