// Preloaded into a process, this makes chosen system calls act as they can on an NFS mount, and
// can show it another table of mounts. See mounts.py.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum Effect { kRefuse, kDoThenFail, kHang, kDelay, kDeleteThenFail };

static struct Rule {
  char call[16];  // Empty for every call.
  char text[PATH_MAX];
  int effect;
  int error;
  atomic_int applied;
} rules[64];
static atomic_int first_rule, end_of_rules;
static char mountinfo[PATH_MAX];

// Applies to the calls whose path holds `text`. Returns the rule's number.
int add_rule(const char* call, const char* text, int effect, int error) {
  struct Rule* rule = &rules[end_of_rules];
  strcpy(rule->call, call);
  strcpy(rule->text, text);
  rule->effect = effect;
  rule->error = error;
  return end_of_rules++;
}

int times_applied(int rule) { return rules[rule].applied; }
void mend(void) { first_rule = end_of_rules; }
void show_mounts(const char* file) { strcpy(mountinfo, file); }

// An errno to fail with at once, or its negative to fail with after the call, or 0.
static int meddle(const char* call, int at, const char* leaf) {
  if (first_rule == end_of_rules) return 0;
  char link[32], path[2 * PATH_MAX] = "";
  sprintf(link, "/proc/self/fd/%d", at);
  if (*leaf != '/') syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 2);
  if (*leaf != '/' && *leaf != '\0') strcat(path, "/");
  strcat(path, leaf);
  for (int i = first_rule; i < end_of_rules; ++i) {
    struct Rule* rule = &rules[i];
    if ((*rule->call && strcmp(rule->call, call) != 0) || !strstr(path, rule->text)) continue;
    ++rule->applied;
    while (rule->effect == kHang && i >= first_rule) usleep(5000);
    if (rule->effect == kDelay) usleep(20000);
    if (rule->effect == kDeleteThenFail) unlink(path);
    if (rule->error != 0) return rule->effect == kDoThenFail ? -rule->error : rule->error;
  }
  return 0;
}

#define FORWARD(name, at, leaf, ...)                         \
  const int verdict = meddle(name, at, leaf);                \
  const long result = verdict > 0 ? 0 : syscall(__VA_ARGS__); \
  if (verdict == 0) return result;                           \
  errno = verdict > 0 ? verdict : -verdict;                  \
  return -1

#define TAKE_MODE()                                                  \
  va_list rest;                                                      \
  va_start(rest, flags);                                             \
  const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0600; \
  va_end(rest)

int openat(int at, const char* path, int flags, ...) {
  TAKE_MODE();
  FORWARD("open", at, path, SYS_openat, at, path, flags, mode);
}

int open(const char* path, int flags, ...) {
  TAKE_MODE();
  if (*mountinfo && strcmp(path, "/proc/self/mountinfo") == 0) path = mountinfo;
  return openat(AT_FDCWD, path, flags, mode);
}

int close(int file) { FORWARD("close", file, "", SYS_close, file); }

ssize_t pread(int file, void* into, size_t size, off_t offset) {
  FORWARD("read", file, "", SYS_pread64, file, into, size, offset);
}

ssize_t write(int file, const void* from, size_t size) {
  FORWARD("write", file, "", SYS_write, file, from, size);
}

int stat(const char* path, struct stat* info) {
  FORWARD("stat", AT_FDCWD, path, SYS_newfstatat, AT_FDCWD, path, info, 0);
}

int statx(int at, const char* path, int flags, unsigned mask, struct statx* info) {
  FORWARD("stat", at, path, SYS_statx, at, path, flags, mask, info);
}

int access(const char* path, int mode) {
  FORWARD("stat", AT_FDCWD, path, SYS_faccessat, AT_FDCWD, path, mode);
}

ssize_t readlink(const char* path, char* into, size_t size) {
  FORWARD("stat", AT_FDCWD, path, SYS_readlinkat, AT_FDCWD, path, into, size);
}

int linkat(int from_at, const char* from, int at, const char* to, int flags) {
  FORWARD("link", at, to, SYS_linkat, from_at, from, at, to, flags);
}

int renameat2(int from_at, const char* from, int at, const char* to, unsigned flags) {
  FORWARD(flags ? "rename if new" : "rename", at, to, SYS_renameat2, from_at, from, at, to, flags);
}
