// Caffe2's minidb: records of an int32 key size, an int32 value size, the key and the value. Errors do not
// name the file.
#pragma once

#include <filesystem>
#include <string>

#include "doppio/core/files.h"

namespace doppio {

class MinidbReader {
 public:
  explicit MinidbReader(const std::filesystem::path& path);

  // Moves to the next record, if there is one. Fails if the file does not go on as a minidb.
  bool Next();

  const std::string& key() const { return key_; }
  std::string ReadValue();

  int64_t file_bytes() const { return file_bytes_; }

 private:
  InputFile file_;
  int64_t file_bytes_;
  int64_t next_ = 0;
  std::string key_;
  int32_t value_bytes_ = 0;
};

// Whether it is a regular file made of nothing but records. An empty one is.
bool IsMinidb(const std::filesystem::path& path);

void WriteMinidbRecord(PendingFile::Sink write, std::string_view key, std::string_view value);

}  // namespace doppio
