// What GatherRows calls into on the CPU.
#pragma once

#include "doppio/utils/cpu_context.h"

namespace doppio::math {

struct RowCopy {
  int64_t rows;
  int64_t row_bytes;
  int64_t period;  // if not 0, x has as many rows as y, and each moves by a multiple of this

  // Writes the rows of x that `count` rows of y come from. Negative ones are skipped.
  c10::function_ref<void(int64_t first, int64_t count, int64_t* sources)> list;

  const char* x;
  char* y;
};

void CopyRows(CPUContext& context, const RowCopy& copy);

}  // namespace doppio::math
