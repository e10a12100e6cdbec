#include "doppio/core/files.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "doppio/utils/error.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<FILE, CloseFile>;

void CheckSystem(bool succeeded, std::string_view action) {
  if (!succeeded) Fail("cannot {} it: {}", action, std::generic_category().message(errno));
}

}  // namespace

InputFile::InputFile(const fs::path& path) : file_(std::fopen(path.c_str(), "rb")) {
  CheckSystem(file_ != nullptr, "open");
  size_ = fs::is_regular_file(path) ? static_cast<int64_t>(fs::file_size(path)) : -1;
}

size_t InputFile::Read(void* to, size_t bytes) {
  const size_t size = std::fread(to, 1, bytes, file_.get());
  CheckSystem(std::ferror(file_.get()) == 0, "read");
  const std::string_view read(static_cast<const char*>(to), size);
  Enforce(!std::exchange(at_start_, false) || !read.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself; fetch that with 'git lfs pull'");
  return size;
}

std::string InputFile::Read(size_t bytes) {
  std::string read(bytes, '\0');
  read.resize(Read(read.data(), bytes));
  return read;
}

void InputFile::AppendRest(std::string& bytes) {
  // One more than its size, to meet the end in one read. A pipe has no size, and grows the buffer instead.
  size_t size = bytes.size();
  bytes.resize(std::max<int64_t>(size_, size + BUFSIZ) + 1);
  while ((size += Read(&bytes[size], bytes.size() - size)) == bytes.size()) bytes.resize(2 * size);
  bytes.resize(size);
}

int64_t InputFile::RegularSize() const {
  Enforce(size_ >= 0, "it is not a regular file");
  return size_;
}

void InputFile::Seek(int64_t offset) { CheckSystem(fseeko(file_.get(), offset, SEEK_SET) == 0, "read"); }

std::string ReadFile(const fs::path& path) {
  std::string bytes;
  InputFile(path).AppendRest(bytes);
  return bytes;
}

PendingFile::PendingFile(const fs::path& path, std::initializer_list<std::string_view> parts)
    : PendingFile(path, [&](Sink write) { std::ranges::for_each(parts, write); }) {}

PendingFile::PendingFile(const fs::path& path, c10::function_ref<void(Sink)> write_all) : path_(path) {
  static std::atomic<int> serial = 0;
  const fs::file_status old = fs::status(path);
  Enforce(!fs::exists(old) || fs::is_regular_file(old), "it exists, and is not a regular file");
  temporary_ = path.parent_path() / fmt::format(".doppio-{}-{}.tmp", getpid(), serial++);
  const File file(std::fopen(temporary_.c_str(), "wbx"));
  CheckSystem(file != nullptr, "create");
  try {
    if (fs::exists(old)) fs::permissions(temporary_, old.permissions());
    write_all([&](std::string_view part) {
      CheckSystem(std::fwrite(part.data(), 1, part.size(), file.get()) == part.size(), "write");
    });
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
