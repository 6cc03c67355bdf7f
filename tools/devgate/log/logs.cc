#include "tools/devgate/log/logs.h"

#include <algorithm>

#include "policy/base/cast.h"
#include "proxy/ipc/container_paths.h"
#include "tools/common/admin.h"

namespace devgate::cli::audit {
namespace {

using OpenFiles = std::vector<std::unique_ptr<LogFile>>;

bool is_later(const std::unique_ptr<LogFile>& one, const std::unique_ptr<LogFile>& other) {
  return one->record().time > other->record().time;
}

}  // namespace

Result<std::string> default_log_path(bool no_daemon) {
  std::string own = std::string(ipc::own_sandbox_dir()) + "/" + ipc::kDenialsName;
  if (os::status_at(AT_FDCWD, own)) return own;
  return TRY(common::find_admin(no_daemon))->audit_dir();
}

Result<std::vector<std::string>> Logs::list() const {
  std::vector<std::string> paths;
  for (const std::string& place : paths_) {
    const auto status = place == "-" ? os::status_of(STDIN_FILENO) : os::status_at(AT_FDCWD, place);
    if (is_first_) TRY(explain(status, place));
    if (status && S_ISDIR(status->st_mode)) {
      for (const std::string& name : TRY(explain(os::list_dir(AT_FDCWD, place), place))) {
        if (name.find(".jsonl") != std::string::npos)
          paths.push_back(std::filesystem::path(place) / name);
      }
      continue;
    }
    paths.push_back(place);
    const auto rotated = os::status_at(AT_FDCWD, place + ".1");
    if (rotated && offsets_.contains(os::id_of(*rotated))) paths.push_back(place + ".1");
  }
  // A file that is compressed after the first pass holds only records that have been read already.
  if (!is_first_)
    std::erase_if(paths, [](const std::string& path) { return path.ends_with(".gz"); });
  std::ranges::sort(paths);
  return paths;
}

// Opens a log at its first record. Gives null if it has none, or is gone, as an idle sandbox's is.
Result<std::unique_ptr<LogFile>> Logs::open(const std::string& path, uint64_t offset) {
  auto file = LogFile::open(path, tail_, offset);
  if (!file && os::status_at(AT_FDCWD, path).map([](auto) {}) == fail(ENOENT)) return nullptr;
  if (!file || TRY((*file)->advance())) return file;
  finish(**file);
  return nullptr;
}

void Logs::finish(const LogFile& file) {
  offsets_[os::id_of(file.status())] = file.offset();
  damaged_ += file.damaged();
  bytes_done_ += file.bytes_read();
}

// Lists the unread logs, the latest first. They are closed again, since a host may have far more
// logs than a process can keep open.
Result<std::vector<Logs::Waiting>> Logs::scan() {
  std::vector<Waiting> waiting;
  std::map<os::FileId, uint64_t> present;
  uint64_t bytes = 0;
  for (const std::string& path : TRY(list())) {
    const auto status = path == "-" ? os::status_of(STDIN_FILENO) : os::status_at(AT_FDCWD, path);
    if (!status || present.contains(os::id_of(*status))) continue;
    const uint64_t size = as_register(status->st_size);
    const bool is_pipe = path == "-" || !S_ISREG(status->st_mode);
    if (is_pipe && tail_ == LogFile::Tail::kGrowing)
      return fail(path + ": only a regular file can be followed");
    const uint64_t known = offsets_[os::id_of(*status)];
    const uint64_t offset = present[os::id_of(*status)] = known <= size ? known : 0;
    if (!is_pipe && offset == size) continue;
    bytes += size;
    auto file = TRY(open(path, offset));
    if (!file) present[os::id_of(*status)] = offsets_[os::id_of(*status)];
    if (file)
      waiting.push_back(
          {std::string(file->record().time), path, offset, is_pipe ? std::move(file) : nullptr});
  }
  offsets_ = std::move(present);
  if (std::exchange(is_first_, false)) progress_.emplace(bytes);
  std::ranges::stable_sort(waiting, std::greater(), &Waiting::first_time);
  return waiting;
}

Result<> Logs::read(const Visit& visit) {
  constexpr uint64_t kRecordsForEachLook = 4096;
  std::vector<Waiting> waiting = TRY(scan());
  OpenFiles heap;
  for (uint64_t records = 0; !waiting.empty() || !heap.empty();) {
    if (!waiting.empty() && (heap.empty() || waiting.back().first_time <= heap[0]->record().time)) {
      Waiting& next = waiting.back();
      auto file = next.file ? std::move(next.file) : TRY(open(next.path, next.offset));
      waiting.pop_back();
      if (!file) continue;
      heap.push_back(std::move(file));
      std::ranges::push_heap(heap, is_later);
      continue;
    }
    if (++records % kRecordsForEachLook == 0 && progress_) {
      uint64_t bytes = bytes_done_;
      for (const auto& file : heap) bytes += file->bytes_read();
      progress_->show(bytes, records);
    }
    std::ranges::pop_heap(heap, is_later);
    visit(heap.back()->record());
    if (TRY(heap.back()->advance())) {
      std::ranges::push_heap(heap, is_later);
    } else {
      finish(*heap.back());
      heap.pop_back();
    }
  }
  hide_progress();
  return {};
}

}  // namespace devgate::cli::audit
