#include "doppio/utils/types.h"

namespace doppio {

std::string TypeName(ScalarType type) {
  if (type == ScalarType::Bool) return "bool";
  if (type == ScalarType::BFloat16) return "bfloat16";
  if (type == kString) return "string";
  if (c10::isQIntType(type)) return "quantized " + TypeName(c10::toUnderlying(type));
  const char* kind = c10::isFloatingType(type) ? "float" : c10::isSignedType(type) ? "int" : "uint";
  return fmt::format("{}{}", kind, 8 * SizeOf(type));
}

}  // namespace doppio
