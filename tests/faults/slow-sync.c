// Preloaded, it delays each sync by the milliseconds in the file that SLOW_SYNC names, while that file exists.
// Compiled with -DMILLISECONDS=N, it always delays by those.
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void delay(void) {
#ifdef MILLISECONDS
  usleep(MILLISECONDS * 1000);
#else
  FILE *file = fopen(getenv("SLOW_SYNC"), "r");
  unsigned milliseconds;
  if (!file) return;
  if (fscanf(file, "%u", &milliseconds) == 1) usleep(milliseconds * 1000);
  fclose(file);
#endif
}

int fsync(int descriptor) {
  delay();
  return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
  delay();
  return syscall(SYS_fdatasync, descriptor);
}
