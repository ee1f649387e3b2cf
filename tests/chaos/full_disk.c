/* Preloaded into controllers. While the file $FULL_FLAG exists, writes under the folder $FULL_FOLDER fail
 * as on a full disk. A real file system that small would need root. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int fd, const void *bytes, size_t length) {
  const char *flag = getenv("FULL_FLAG"), *folder = getenv("FULL_FOLDER");
  char link[32], path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (flag && folder && access(flag, F_OK) == 0 && readlink(link, path, sizeof path - 1) > 0 &&
      strncmp(path, folder, strlen(folder)) == 0) {
    errno = ENOSPC;
    return -1;
  }
  return syscall(SYS_write, fd, bytes, length);
}
