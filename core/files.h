// Whole files, in and out. Errors do not name the file; callers put that in front.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace doppio {

// Refuses a Git LFS pointer.
std::string ReadFile(const std::filesystem::path& path);

// A file that takes the place of `path` on Commit, whole, or else leaves no trace.
class PendingFile {
 public:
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
