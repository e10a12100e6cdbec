// Runs an operator's own code on the device. A functor is a struct with a const DOPPIO_INLINE call operator,
// written once for both back ends. For the GPU, a file that includes this header must go through nvcc.
//
//   ForEach(context, count, f)      calls f(i) for every i below count, in any order
//   Map(context, f, y, x...)        y = f(x...), with the x broadcast to y's dims; y may be an x of its dims
//   GatherRows(context, rows, row_bytes, f, x, y)
//                                   row r of y is row f(r) of x, or stays unspecified if f(r) is negative
//
// A GatherRows functor that permutes all of x's rows can speed that up with two more members: period(), if
// rows move only by multiples of that, and Prefetch(r), which asks early for what f(r) reads.
//
// Map's functor takes and returns Wide values, so it never sees a half type. On the CPU it is compiled into
// one loop per instruction set, and should be free of branches that the compiler cannot turn into selects.
#pragma once

#include "doppio/utils/backend.h"
#include "doppio/utils/math/scalar.h"

#if !defined(DOPPIO_BACKEND_CUDA)
#include "doppio/utils/math/cpu/functors.h"
#elif defined(__CUDACC__)
#include "doppio/utils/math/cuda/functors.cuh"
#else
#error "This file has functors: list it under FUNCTORS in its CMakeLists.txt."
#endif
