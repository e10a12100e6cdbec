// Shapes for the reductions and norms. tests/utils/slice_plan_test.cc checks that they reach every path.
#pragma once

#include <vector>

#include "doppio/utils/dims.h"

namespace doppio::testing {

struct ReductionShape {
  Dims dims;
  Dims axes;

  Dims kept() const {
    Dims result = dims;
    for (const int64_t axis : axes) result[axis] = 1;
    return result;
  }
};

inline const std::vector<ReductionShape> kReductionShapes = {
    {{5, 1}, {1}},                               // nothing to reduce
    {{3001, 3}, {1}},                            // short rows
    {{9000, 32}, {1}},                           // short rows that fall on the same banks
    {{700, 64}, {1}},                            // several rows to a warp
    {{33, 1031}, {1}},                           // unaligned rows
    {{3, 40000}, {1}},                           // long rows
    {{600001}, {0}},                             // all
    {{70, 4096}, {0}},                           // columns
    {{60001, 3}, {0}},                           // narrow columns
    {{6000, 100}, {0}},                          // tall columns
    {{700, 600}, {0}},                           // columns, a block to each strip
    {{48000, 64}, {0}},                          // many blocks to a slice
    {{3, 5003}, {0}},                            // wide columns
    {{301, 5, 3}, {1}},                          // many small matrices
    {{60, 70, 49}, {0, 2}},                      // both ends
    {{3, 60, 3136}, {0, 2}},                     // both ends, long runs
    {{2, 999, 32, 8}, {1, 3}},                   // groups of channels
    {{7, 11, 5, 13, 3, 17, 2}, {0, 2, 4, 6}},    // generic
    {{9, 2, 31, 3, 16, 5, 2, 3}, {0, 2, 4, 6}},  // generic, with the last axis kept
    {{20, 2, 3, 2, 4102}, {0, 3}},     // a short axis inside a long one, between which the alignment changes
    {{11, 3, 2, 3000, 2}, {0, 2, 4}},  // the same, with runs of a reduced axis
};

// [N, C, H, W] and a number of groups. The tests run each in both orders.
struct ImageShape {
  Dims dims;
  int64_t groups;
};

inline const std::vector<ImageShape> kImageShapes = {
    {{3, 6, 1, 1}, 2},    {{5, 24, 7, 7}, 4},    {{2, 32, 12, 12}, 8}, {{1, 600, 7, 7}, 1},
    {{2, 10, 61, 67}, 2}, {{4, 4, 160, 160}, 2}, {{1, 32, 96, 96}, 2}, {{1, 2, 701, 701}, 1},
    {{700, 3, 2, 3}, 3},  {{4, 2, 180, 181}, 1},
};

// [rows, columns]
inline const std::vector<Dims> kRowShapes = {{7, 2},     {1001, 5},  {4500, 96}, {130, 768},
                                             {41, 1031}, {300, 75},  {40, 4096}, {9, 20000},
                                             {8, 20000}, {45, 9001}, {3, 70001}, {2, 400000}};

}  // namespace doppio::testing
