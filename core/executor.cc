#include "doppio/core/executor.h"

#include <fmt/format.h>

#include "doppio/proto/netdef.pb.h"

namespace doppio {

Activity::Activity(int index, const OperatorDef& def)
    : index(index),
      type(Printable(def.type())),
      blobs(Printable(fmt::format("{}{}-> {}", fmt::join(def.input(), ", "), def.input().empty() ? "" : " ",
                                  fmt::join(def.output(), ", ")))) {}

std::string Activity::Describe() const { return fmt::format("operator {}, {} ({})", index, type, blobs); }

}  // namespace doppio
