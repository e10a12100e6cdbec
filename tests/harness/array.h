// Plain float64 arrays, for references that read like their formulas. Nothing here uses the math layer.
#pragma once

#include <functional>
#include <vector>

#include "doppio/core/tensor.h"

namespace doppio::testing {

struct Array {
  Dims dims;
  std::vector<double> values;

  Array(double scalar = 0) : values{scalar} {}  // NOLINT(google-explicit-constructor)
  Array(Dims dims, std::vector<double> values);
  explicit Array(const Tensor& tensor);

  // Calls `element` with each index, in row-major order.
  static Array Generate(const Dims& dims, const std::function<double(const Dims&)>& element);

  double at(const Dims& index) const;
  double operator()(auto... index) const { return at({static_cast<int64_t>(index)...}); }
  Array As(Dims other_dims) const { return {std::move(other_dims), values}; }
  Tensor ToTensor(ScalarType dtype) const;
};
using Arrays = std::vector<Array>;

inline Array Vector(std::vector<double> values) {
  const auto count = static_cast<int64_t>(values.size());
  return {{count}, std::move(values)};
}

// From a generator that is seeded anew for each test.
void SeedRandom(uint32_t seed);
Array Normal(const Dims& dims, double mean = 0.5, double deviation = 1);
Array Uniform(const Dims& dims, double low, double high);
Array Integers(const Dims& dims, int64_t low, int64_t high);  // both included
int64_t RandomInt(int64_t low, int64_t high);                 // both included
Dims RandomPermutation(size_t size);

// Sizes from tiny to large, many of them prime, with at most `most` elements in all.
Dims RandomDims(int rank, int64_t most);

// These broadcast by NumPy's rule.
Array Map(const Array& a, const std::function<double(double)>& function);
Array Map(const Array& a, const Array& b, const std::function<double(double, double)>& function);
Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array Sqrt(const Array& a);

// These reduce the axes where `kept` has a 1.
Array Fold(const Array& x, const Dims& kept, double start,
           const std::function<double(double, double)>& function);
Array Sum(const Array& x, const Dims& kept);
Array Mean(const Array& x, const Dims& kept);
Array Variance(const Array& x, const Dims& kept);

Array Permute(const Array& x, const Dims& axes);

}  // namespace doppio::testing
