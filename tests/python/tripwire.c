// Preloaded into a process, this signals it at a chosen step. A step is the moment after it
// receives a message, or before it sends one, takes a lock, renames a file or syncs one.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int steps_left;
static int chosen_signal;

// Steps count from 1, and 0 disarms.
void arm_tripwire(int step, int signal) {
  pthread_mutex_lock(&mutex);
  steps_left = step;
  chosen_signal = signal;
  pthread_mutex_unlock(&mutex);
}

static void take_step(void) {
  static const char word[] = "tripped\n";
  pthread_mutex_lock(&mutex);
  if (steps_left > 0 && --steps_left == 0 && write(STDOUT_FILENO, word, sizeof(word) - 1) > 0) {
    raise(chosen_signal);
  }
  pthread_mutex_unlock(&mutex);
}

ssize_t sendmsg(int socket, const struct msghdr* message, int flags) {
  take_step();
  return syscall(SYS_sendmsg, socket, message, flags);
}

ssize_t recvmsg(int socket, struct msghdr* message, int flags) {
  const ssize_t received = syscall(SYS_recvmsg, socket, message, flags);
  if (received > 0) take_step();
  return received;
}

int flock(int file, int operation) {
  take_step();
  return (int)syscall(SYS_flock, file, operation);
}

int rename(const char* from, const char* to) {
  take_step();
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int fdatasync(int file) {
  take_step();
  return (int)syscall(SYS_fdatasync, file);
}
