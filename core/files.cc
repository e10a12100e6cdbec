#include "doppio/core/files.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "doppio/utils/error.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, CloseFile>;

void CheckSystem(bool succeeded, std::string_view action) {
  if (!succeeded) Fail("cannot {} it: {}", action, std::generic_category().message(errno));
}

}  // namespace

std::string ReadFile(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  CheckSystem(file != nullptr, "open");
  // One more than its size, to meet the end in one read. A pipe has no size, and grows the buffer instead.
  std::string bytes(fs::is_regular_file(path) ? fs::file_size(path) + 1 : 1 << 16, '\0');
  size_t size = 0;
  while ((size += std::fread(&bytes[size], 1, bytes.size() - size, file.get())) == bytes.size())
    bytes.resize(2 * size);
  CheckSystem(std::ferror(file.get()) == 0, "read");
  bytes.resize(size);
  Enforce(!bytes.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself; fetch that with 'git lfs pull'");
  return bytes;
}

PendingFile::PendingFile(const fs::path& path, std::initializer_list<std::string_view> parts) : path_(path) {
  static std::atomic<int> serial = 0;
  const fs::file_status old = fs::status(path);
  Enforce(!fs::exists(old) || fs::is_regular_file(old), "it exists, and is not a regular file");
  temporary_ = path.parent_path() / fmt::format(".doppio-{}-{}.tmp", getpid(), serial++);
  const File file(std::fopen(temporary_.c_str(), "wbx"));
  CheckSystem(file != nullptr, "create");
  try {
    if (fs::exists(old)) fs::permissions(temporary_, old.permissions());
    for (const std::string_view part : parts) {
      CheckSystem(std::fwrite(part.data(), 1, part.size(), file.get()) == part.size(), "write");
    }
    CheckSystem(std::fflush(file.get()) == 0, "write");
    // Or a crash just after the rename could leave neither the old contents nor the new.
    if (fs::exists(old)) CheckSystem(fsync(fileno(file.get())) == 0, "write");
  } catch (...) {
    std::remove(temporary_.c_str());
    throw;
  }
}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void PendingFile::Commit() {
  CheckSystem(std::rename(temporary_.c_str(), path_.c_str()) == 0, "replace");
  temporary_.clear();
}

}  // namespace doppio
