#include "doppio/core/minidb.h"

#include <array>
#include <cstring>

#include "doppio/utils/error.h"

namespace doppio {
namespace {

using Sizes = std::array<int32_t, 2>;

}  // namespace

MinidbReader::MinidbReader(const std::filesystem::path& path)
    : file_(path), file_bytes_(file_.RegularSize()) {
  file_.Read(BUFSIZ);  // which tells a Git LFS pointer
}

bool MinidbReader::Next() {
  if (next_ == file_bytes_) return false;
  file_.Seek(next_);
  Sizes sizes{};
  const std::string header = file_.Read(sizeof(sizes));
  std::memcpy(sizes.data(), header.data(), header.size());
  const int64_t end = next_ + int64_t{sizeof(sizes)} + sizes[0] + sizes[1];
  Enforce(sizes[0] > 0 && sizes[1] > 0 && end <= file_bytes_,
          "it is truncated, or not a minidb: no record fits at byte {}", next_);
  key_ = file_.Read(sizes[0]);
  value_bytes_ = sizes[1];
  next_ = end;
  return true;
}

std::string MinidbReader::ReadValue() {
  std::string value = file_.Read(value_bytes_);
  Enforce(value.size() == value_bytes_, "it shrank while it was read");
  return value;
}

bool IsMinidb(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return false;
  try {
    for (MinidbReader reader(path); reader.Next();) continue;
    return true;
  } catch (const Error&) {
    return false;
  }
}

void WriteMinidbRecord(PendingFile::Sink write, std::string_view key, std::string_view value) {
  Enforce(std::max(key.size(), value.size()) <= INT32_MAX, "a record can have at most 2 GB");
  const Sizes sizes = {static_cast<int32_t>(key.size()), static_cast<int32_t>(value.size())};
  write({reinterpret_cast<const char*>(sizes.data()), sizeof(sizes)});
  write(key);
  write(value);
}

}  // namespace doppio
