#pragma once

#include "doppio/cli/shapes.h"

namespace doppio::cli {

// Operators are boxes and the blobs between them edges. Parameters are left out.
std::string DotGraph(const std::vector<ShapeAnalysis::Row>& rows,
                     const std::map<std::string, ShapeAnalysis::Known>& inputs,
                     const std::vector<std::string>& outputs);

}  // namespace doppio::cli
