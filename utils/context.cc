#include "doppio/utils/context.h"

#include <charconv>

namespace doppio {

Device ParseDevice(const std::string& text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "cpu") return kHost;
  if (text == "cuda") return {DeviceType::CUDA, 0};
  if (text.starts_with(kNumbered)) {
    c10::DeviceIndex index = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + kNumbered.size(), last, index);
    if (error == std::errc() && end == last && index >= 0) return {DeviceType::CUDA, index};
  }
  Fail("{} is not a device: say cpu, cuda or cuda:N", Quoted{text});
}

void DeviceContext::ReleaseMemory() {
  LendScratch(nullptr, 0);
  own_scratch_ = {};
  arena_ = {};
}

}  // namespace doppio
