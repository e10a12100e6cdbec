// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "doppio/core/tensor.h"

namespace doppio {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Takes every version, either byte order, and Fortran order.
Tensor DecodeNpy(std::string_view bytes);

// What goes before a host tensor's own bytes.
std::string NpyHeader(const TensorType& type);

}  // namespace doppio
