#include "doppio/core/npy.h"

#include <fmt/format.h>

#include <charconv>
#include <cstring>
#include <numeric>

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

// "f4", without the byte order.
std::string TypeCode(ScalarType type) { return fmt::format("{}{}", TypeName(type)[0], SizeOf(type)); }

ScalarType TypeOfCode(std::string_view code) {
  for (const ScalarType type : {c10::kFloat, c10::kDouble, c10::kHalf, c10::kLong, c10::kInt, c10::kShort,
                                c10::kChar, c10::kUInt16, c10::kByte, c10::kBool}) {
    if (TypeCode(type) == code) return type;
  }
  Fail("NumPy's type {} is not supported", Quoted{code});
}

// The header is a Python dictionary. This gives what follows one key.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(" :", header.find(':', header.find(key)));
  Enforce(start != std::string_view::npos, "its .npy header has no {}", Quoted{key});
  return header.substr(start);
}

Dims ParseShape(std::string_view text) {
  Enforce(text.starts_with('(') && text.find(')') != std::string_view::npos,
          "its .npy header has a malformed shape");
  text = text.substr(1, text.find(')') - 1);
  Dims dims;
  // Python 2 wrote an L after each number.
  for (size_t at = 0; (at = text.find_first_not_of(" ,L", at)) != std::string_view::npos;) {
    const auto [end, error] =
        std::from_chars(text.data() + at, text.data() + text.size(), dims.emplace_back());
    Enforce(error == std::errc(), "its .npy header has a malformed shape");
    at = end - text.data();
  }
  return dims;
}

Tensor FromFortranOrder(const Tensor& stored) {
  const Dims reversed(stored.dims().rbegin(), stored.dims().rend());
  Dims axes(reversed.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  Tensor tensor(stored.type());
  CPUContext context(1);
  math::Transpose(context, reversed, axes, {stored.raw_data(), stored.dtype()},
                  {tensor.mutable_raw_data(), tensor.dtype()});
  return tensor;
}

}  // namespace

Tensor DecodeNpy(std::string_view bytes) {
  const auto take = [&bytes](size_t count) {
    Enforce(count <= bytes.size(), "the file is truncated within its .npy header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  Enforce(take(kNpyMagic.size()) == kNpyMagic, "it is not a .npy file");
  const int version = static_cast<unsigned char>(take(2)[0]);
  Enforce(version >= 1 && version <= 3, "version {} of .npy is not supported", version);
  uint32_t header_size = 0;
  const std::string_view size_bytes = take(version == 1 ? 2 : 4);
  std::memcpy(&header_size, size_bytes.data(), size_bytes.size());
  const std::string_view header = take(header_size);

  const std::string_view descr = ValueOf(header, "descr");
  Enforce(descr.size() > 2 && descr[0] != '[', "arrays of records are not supported");
  const TensorType type{TypeOfCode(descr.substr(2, descr.find(descr[0], 1) - 2)),
                        ParseShape(ValueOf(header, "shape"))};
  Enforce(bytes.size() >= type.bytes(), "the file is truncated: {} takes {} bytes, and it has {}", type,
          type.bytes(), bytes.size());

  Tensor tensor(type);
  char* data = static_cast<char*>(tensor.mutable_raw_data());
  char* end = std::copy_n(bytes.begin(), type.bytes(), data);
  if (type.dtype == ScalarType::Bool)
    std::replace_if(data, end, [](char byte) { return byte != 0; }, char{1});
  const int64_t size = SizeOf(type.dtype);
  for (char* element = data; descr[1] == '>' && element < end; element += size)
    std::reverse(element, element + size);
  return ValueOf(header, "fortran_order").starts_with("True") ? FromFortranOrder(tensor) : tensor;
}

std::string NpyHeader(const TensorType& type) {
  constexpr size_t kPrefix = kNpyMagic.size() + 4;
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   SizeOf(type.dtype) == 1 ? '|' : '<', TypeCode(type.dtype),
                                   fmt::join(type.dims, ", "), type.rank() == 1 ? "," : "");
  header.resize(RoundUp(kPrefix + header.size() + 1, 64) - kPrefix, ' ');
  header.back() = '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(header.size() & 0xff) +
         static_cast<char>(header.size() >> 8) + header;
}

}  // namespace doppio
