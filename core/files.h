// Files, in and out. Errors do not name the file; callers put that in front.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

namespace doppio {

struct CloseFile {
  void operator()(FILE* file) const { std::fclose(file); }
};

// It refuses a Git LFS pointer.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  // Fewer only at the end.
  size_t Read(void* to, size_t bytes);
  std::string Read(size_t bytes);
  void AppendRest(std::string& bytes);

  // These two fail on a pipe.
  int64_t RegularSize() const;
  void Seek(int64_t offset);

 private:
  std::unique_ptr<FILE, CloseFile> file_;
  int64_t size_;  // or -1
  bool at_start_ = true;
};

std::string ReadFile(const std::filesystem::path& path);

// A file that takes the place of `path` on Commit, whole, or else leaves no trace.
class PendingFile {
 public:
  using Sink = c10::function_ref<void(std::string_view)>;

  PendingFile(const std::filesystem::path& path, c10::function_ref<void(Sink)> write_all);
  PendingFile(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
};

}  // namespace doppio
