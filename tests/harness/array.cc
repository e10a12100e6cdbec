#include "doppio/tests/harness/array.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace doppio::testing {
namespace {

std::mt19937& Random() {
  static std::mt19937 random;
  return random;
}

// For each element of an array of `dims`, its dot product with `strides`.
std::vector<int64_t> Offsets(const Dims& dims, const Dims& strides) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    std::vector<int64_t> longer;
    longer.reserve(offsets.size() * dims[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < dims[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

// Where each element of `large` comes from in `small`, which is broadcast to it.
std::vector<int64_t> Sources(const Dims& small, const Dims& large) {
  const Dims aligned = WithRank(small, large.size());
  Dims strides = DenseStrides(aligned);
  for (size_t axis = 0; axis < large.size(); ++axis) strides[axis] *= aligned[axis] == 1 ? 0 : 1;
  return Offsets(large, strides);
}

template <class Distribution>
Array Draw(const Dims& dims, Distribution distribution) {
  std::vector<double> values(Product(dims));
  for (double& value : values) value = distribution(Random());
  return {dims, std::move(values)};
}

}  // namespace

Array::Array(Dims dims, std::vector<double> values) : dims(std::move(dims)), values(std::move(values)) {
  Enforce(Product(this->dims) == this->values.size(), "{} does not hold {} values", this->dims,
          this->values.size());
}

Array::Array(const Tensor& tensor) : dims(tensor.dims()) {
  Dispatch(kAllTypes, tensor.dtype(),
           [&]<class T>() { values.assign(tensor.data<T>(), tensor.data<T>() + tensor.count()); });
}

Array Array::Generate(const Dims& dims, const std::function<double(const Dims&)>& element) {
  std::vector<double> values(Product(dims));
  Dims index(dims.size(), 0);
  for (double& value : values) {
    value = element(index);
    for (size_t axis = dims.size(); axis-- > 0;) {
      if (++index[axis] < dims[axis]) break;
      index[axis] = 0;
    }
  }
  return {dims, std::move(values)};
}

double Array::at(const Dims& index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) offset = offset * dims[axis] + index[axis];
  return values.at(offset);
}

Tensor Array::ToTensor(ScalarType dtype) const {
  Tensor tensor({dtype, dims});
  Dispatch(kAllTypes, dtype, [&]<class T>() {
    using Via = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    std::transform(values.begin(), values.end(), tensor.mutable_data<T>(),
                   [](double value) { return static_cast<T>(static_cast<Via>(value)); });
  });
  return tensor;
}

void SeedRandom(uint32_t seed) { Random().seed(seed); }

Array Normal(const Dims& dims, double mean, double deviation) {
  return Draw(dims, std::normal_distribution<float>(static_cast<float>(mean), static_cast<float>(deviation)));
}
Array Uniform(const Dims& dims, double low, double high) {
  return Draw(dims, std::uniform_real_distribution<>(low, high));
}

int64_t RandomInt(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(Random());
}

Array Integers(const Dims& dims, int64_t low, int64_t high) {
  return Array::Generate(dims,
                         [&](const Dims& /*index*/) { return static_cast<double>(RandomInt(low, high)); });
}

Dims RandomPermutation(size_t size) {
  Dims order(size);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), Random());
  return order;
}

Dims RandomDims(int rank, int64_t most) {
  constexpr auto kSizes = std::to_array<int64_t>(
      {1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 24, 31, 49, 64, 100, 257, 768, 1031, 4096, 9973, 70001});
  Dims dims(rank, 1);
  int64_t left = rank;
  for (const int64_t axis : RandomPermutation(rank)) {
    const int64_t room = std::max<int64_t>(most / Product(dims) >> --left, 1);
    const int64_t choices = std::upper_bound(kSizes.begin(), kSizes.end(), room) - kSizes.begin();
    dims[axis] = kSizes[RandomInt(left == 0 ? choices / 2 : 0, choices - 1)];
  }
  return dims;
}

Array Map(const Array& a, const std::function<double(double)>& function) {
  Array result = a;
  for (double& value : result.values) value = function(value);
  return result;
}

Array Map(const Array& a, const Array& b, const std::function<double(double, double)>& function) {
  const Dims dims = BroadcastDims(a.dims, b.dims);
  const std::vector<int64_t> in_a = Sources(a.dims, dims);
  const std::vector<int64_t> in_b = Sources(b.dims, dims);
  std::vector<double> values(in_a.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = function(a.values[in_a[i]], b.values[in_b[i]]);
  return {dims, std::move(values)};
}

Array operator+(const Array& a, const Array& b) { return Map(a, b, std::plus<>()); }
Array operator-(const Array& a, const Array& b) { return Map(a, b, std::minus<>()); }
Array operator*(const Array& a, const Array& b) { return Map(a, b, std::multiplies<>()); }
Array operator/(const Array& a, const Array& b) { return Map(a, b, std::divides<>()); }
Array Sqrt(const Array& a) {
  return Map(a, [](double value) { return std::sqrt(value); });
}

Array Fold(const Array& x, const Dims& kept, double start,
           const std::function<double(double, double)>& function) {
  std::vector<double> values(Product(kept), start);
  const std::vector<int64_t> targets = Sources(kept, x.dims);
  for (size_t i = 0; i < targets.size(); ++i) values[targets[i]] = function(values[targets[i]], x.values[i]);
  return {kept, std::move(values)};
}

Array Sum(const Array& x, const Dims& kept) { return Fold(x, kept, 0, std::plus<>()); }

Array Mean(const Array& x, const Dims& kept) {
  return Sum(x, kept) *
         (static_cast<double>(Product(kept)) / static_cast<double>(std::max<size_t>(x.values.size(), 1)));
}

Array Variance(const Array& x, const Dims& kept) {
  return Mean(
      Map(x, Mean(x, kept), [](double value, double mean) { return (value - mean) * (value - mean); }), kept);
}

Array Permute(const Array& x, const Dims& axes) {
  const Dims x_strides = DenseStrides(x.dims);
  Dims dims;
  Dims strides;
  for (const int64_t axis : axes) {
    dims.push_back(x.dims[axis]);
    strides.push_back(x_strides[axis]);
  }
  std::vector<double> values;
  for (const int64_t offset : Offsets(dims, strides)) values.push_back(x.values[offset]);
  return {dims, std::move(values)};
}

}  // namespace doppio::testing
