#include "doppio/core/tensor_text.h"

#include <fmt/format.h>

#include "doppio/core/tensor_proto.h"

namespace doppio {

std::string ElementsText(const Tensor& tensor, int64_t most) {
  std::vector<std::string> texts(std::min(tensor.count(), most));
  if (tensor.dtype() == kString) {
    for (size_t i = 0; i < texts.size(); ++i) texts[i] = Describe(Quoted{tensor.strings()[i]});
  } else {
    const Tensor numbers = InStorableType(tensor);
    Dispatch(kAllTypes, numbers.dtype(), [&]<class T>() {
      std::transform(numbers.data<T>(), numbers.data<T>() + texts.size(), texts.begin(), ElementText<T>);
    });
  }
  return fmt::format("{}{}", fmt::join(texts, " "), tensor.count() > most ? " ..." : "");
}

}  // namespace doppio
