#include "steppe/io/file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "steppe/core/error.h"
#include "steppe/dispatch/launch.h"
#include "steppe/io/mapping.h"

namespace steppe::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_system(const char* action, const fs::path& path, int code = errno) {
  throw fs::filesystem_error(action, path, std::error_code(code, std::generic_category()));
}

// Repeats a system call that a signal cut short. A failure is the negated error number.
std::int64_t system_call(bool is_long, FunctionRef<std::int64_t()> call) {
  std::int64_t result = -EINTR;
  const auto run = [&] {
    while (result == -EINTR) {
      result = call();
      if (result < 0) result = -errno;
    }
  };
  is_long ? without_host_lock(run) : run();
  return result;
}

constexpr std::size_t kLongTransfer = 1 << 16;

// A link stays a link, even if what it names does not exist yet. The caller has ruled out a loop.
fs::path follow_links(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return path;
}

fs::path temporary_in(const fs::path& folder) {
  std::random_device entropy;
  return folder / join({".steppe-", entropy(), "-", entropy(), ".tmp"});
}

int open_nameless(const fs::path& folder, mode_t mode) {
  return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
}

bool give_name(int descriptor, const fs::path& name) {
  const std::string source = join({"/proc/self/fd/", descriptor});
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

// The file system, /proc and any sandbox must all allow it. After the writing is too late to learn.
bool can_name_later(const fs::path& folder) {
  const fs::path name = temporary_in(folder);
  const int trial = open_nameless(folder, 0600);
  if (trial < 0) return false;
  const bool is_named = give_name(trial, name);
  if (is_named) unlink(name.c_str());
  close(trial);
  return is_named;
}

bool leads_to(const fs::path& path, const struct stat& file) {
  struct stat found {};
  return stat(path.c_str(), &found) == 0 && found.st_dev == file.st_dev &&
         found.st_ino == file.st_ino;
}

// Whoever holds a file open for writing, as a temporary file's maker does, will look for the data
// there. A mere reader is better off with the old file, whole.
bool is_open_for_writing(const struct stat& file) {
  for (const std::string& process : {std::string("self"), std::to_string(getppid())}) {
    std::error_code error;
    fs::directory_iterator entry("/proc/" + process + "/fd", error);
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      struct stat link {};
      if (lstat(entry->path().c_str(), &link) == 0 && (link.st_mode & S_IWUSR) &&
          leads_to(entry->path(), file)) {
        return true;
      }
    }
  }
  return false;
}

// Gives a new file the old one's owner, mode and extended attributes, which hold its access lists.
bool copy_attributes(const fs::path& path, const struct stat& old, int descriptor) {
  // Some file systems refuse these calls, and give every file the same. So the outcome decides.
  [[maybe_unused]] const int refused = fchown(descriptor, old.st_uid, old.st_gid);
  fchmod(descriptor, old.st_mode & ALLPERMS);
  struct stat made {};
  if (fstat(descriptor, &made) != 0 || made.st_uid != old.st_uid || made.st_gid != old.st_gid ||
      made.st_mode != old.st_mode) {
    return false;
  }
  std::vector<char> names(XATTR_LIST_MAX), value(XATTR_SIZE_MAX);
  const ssize_t length = listxattr(path.c_str(), names.data(), names.size());
  for (const char* name = names.data(); name - names.data() < length;
       name += std::strlen(name) + 1) {
    if (std::string_view(name).starts_with("security.")) continue;  // the system sets these
    const ssize_t size = getxattr(path.c_str(), name, value.data(), value.size());
    if (size < 0 || fsetxattr(descriptor, name, value.data(), size, 0) != 0) return false;
  }
  return true;
}

// These three give 0, or the number of the error.

int write_all(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::int64_t count = system_call(bytes.size() >= kLongTransfer, [&] {
      return write(descriptor, bytes.data(), bytes.size());
    });
    if (count < 0) return static_cast<int>(-count);
    bytes = bytes.subspan(count);
  }
  return 0;
}

int sync_to_disk(int descriptor) {
  const std::int64_t result = system_call(true, [&] { return fsync(descriptor); });
  return result == -EINVAL ? 0 : static_cast<int>(-result);
}

int copy_contents(int source, int target) {
  std::vector<std::byte> chunk(std::size_t{1} << 20);
  for (std::int64_t done = 0;;) {
    const std::int64_t count = pread(source, chunk.data(), chunk.size(), done);
    if (count < 0) return errno;
    if (count == 0) return ftruncate(target, done) == 0 ? sync_to_disk(target) : errno;
    if (const int error = write_all(target, std::span(chunk).first(count))) return error;
    done += count;
  }
}

struct OpenFile {
  OpenFile(const fs::path& path, int access) : descriptor(open(path.c_str(), access | O_CLOEXEC)) {
    if (descriptor < 0) fail_system("cannot open", path);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor); }

  int descriptor;
};

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Makes overwrites take turns, where the file system allows. The lock is on the folder because the
// caller may hold one on the file.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    // The caller may hold this one too, so the wait has an end.
    for (int tries = 0; descriptor_ >= 0 && tries < 1000; ++tries) {
      if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
      without_host_lock([] { usleep(30'000); });
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ < 0) return;
    flock(descriptor_, LOCK_UN);  // closing would leave it to a child that was forked meanwhile
    close(descriptor_);
  }

 private:
  int descriptor_;
};

// In a sticky folder, such as /tmp, a link to another's file can be made but not removed.
bool may_unlink(const fs::path& path) {
  struct stat folder {
  }, file{};
  if (stat(folder_of(path).c_str(), &folder) != 0 || stat(path.c_str(), &file) != 0) return false;
  const uid_t user = geteuid();
  return !(folder.st_mode & S_ISVTX) || user == 0 || user == file.st_uid || user == folder.st_uid;
}

}  // namespace

InputFile::InputFile(fs::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail_system("cannot open", path_);
}

InputFile::~InputFile() { close(descriptor_); }

std::int64_t InputFile::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_system("cannot read", path_);
  if (!S_ISREG(status.st_mode))
    fail_system("cannot read", path_, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
  return status.st_size;
}

void InputFile::read(std::int64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const std::int64_t count = system_call(target.size() >= kLongTransfer, [&] {
      return pread(descriptor_, target.data(), target.size(), offset);
    });
    if (count < 0) fail_system("cannot read", path_, static_cast<int>(-count));
    if (count == 0) fail("it was truncated while it was being read");
    offset += count;
    target = target.subspan(count);
  }
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists ? faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0 : errno != ENOENT)
    fail_system("cannot write", path_);
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = static_cast<int>(
        system_call(true, [&] { return open(path_.c_str(), O_WRONLY | O_CLOEXEC); }));
    if (descriptor_ < 0) fail_system("cannot write", path_, -descriptor_);
    return;
  }
  target_ = follow_links(path_);
  const auto create_in = [&](const fs::path& folder) {
    temporary_ = temporary_in(folder);
    is_nameless_ = can_name_later(folder);
    const mode_t mode = exists ? 0600 : 0666;
    descriptor_ = is_nameless_
                      ? open_nameless(folder, mode)
                      : open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return descriptor_ >= 0;
  };
  // A path such as /dev/fd/3 may lead to a file that is in no folder.
  const bool has_name = !exists || leads_to(target_, old);
  if (has_name && create_in(folder_of(target_))) {
    // An empty file is often a temporary one that some other process waits on.
    keeps_inode_ = exists && (!copy_attributes(path_, old, descriptor_) || old.st_nlink > 1 ||
                              old.st_size == 0 || is_open_for_writing(old));
    return;
  }
  const bool is_forbidden = !has_name || errno == EACCES || errno == EPERM || errno == EROFS;
  if (!exists || !is_forbidden || !create_in(fs::temp_directory_path()))
    fail_system("cannot write", path_);
  keeps_inode_ = true;
  target_.clear();
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (const int error = write_all(descriptor_, bytes)) fail_system("cannot write", path_, error);
}

void AtomicFile::commit() {
  // Without this, the new name could reach the disk before the data does.
  if (const int error = temporary_.empty() ? 0 : sync_to_disk(descriptor_))
    fail_system("cannot write", path_, error);
  if (is_nameless_ && !give_name(descriptor_, temporary_)) fail_system("cannot write", path_);
  if (close(std::exchange(descriptor_, -1)) != 0) fail_system("cannot write", path_);
  if (temporary_.empty()) return;
  if (keeps_inode_) {
    overwrite();
  } else if (std::rename(temporary_.c_str(), target_.c_str()) == 0) {
    temporary_.clear();
  } else if (errno == EBUSY || errno == EPERM || errno == EXDEV) {  // as for a mounted file
    overwrite();
  } else {
    fail_system("cannot replace", path_);
  }
  discard();
}

void AtomicFile::overwrite() {
  const FolderLock turn(folder_of(target_.empty() ? path_ : target_));
  const OpenFile source(temporary_, O_RDONLY), old(path_, O_WRONLY);
  detach_mappings(old.descriptor);
  // A full disk must show before the first old byte is gone.
  const std::int64_t size = lseek(source.descriptor, 0, SEEK_END);
  const std::int64_t reserved =
      system_call(true, [&] { return fallocate(old.descriptor, FALLOC_FL_KEEP_SIZE, 0, size); });
  if (reserved == -ENOSPC || reserved == -EDQUOT || reserved == -EFBIG)
    fail_system("cannot write", path_, static_cast<int>(-reserved));

  // While the old file is half written, the new one stands in under its name if it can.
  const fs::path aside = temporary_in(target_.parent_path());
  const bool is_linked = may_unlink(target_) && link(target_.c_str(), aside.c_str()) == 0;
  const bool stands_in = is_linked && std::rename(temporary_.c_str(), target_.c_str()) == 0;
  int error = copy_contents(source.descriptor, old.descriptor);
  if (!error && stands_in && std::rename(aside.c_str(), target_.c_str()) != 0) error = errno;
  if (is_linked) unlink(aside.c_str());
  if (!error) return;
  if (stands_in) fail_system("cannot write", path_, error);
  // The temporary file is now the only whole one, so it stays.
  throw fs::filesystem_error("cannot copy", std::exchange(temporary_, {}), path_,
                             std::error_code(error, std::generic_category()));
}

void AtomicFile::discard() noexcept {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
  if (!temporary_.empty()) unlink(temporary_.c_str());
  temporary_.clear();
}

std::string describe_impostor(std::string_view start) {
  if (start.empty()) return "it is empty";
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  if (start.starts_with("version https://git-lfs"))
    return "it is a Git LFS pointer, and not the data. Run `git lfs pull` to fetch that";
  for (const char* tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"}) {
    if (start.starts_with(tag)) return "it is a web page, perhaps from a download that failed";
  }
  return {};
}

}  // namespace steppe::detail
