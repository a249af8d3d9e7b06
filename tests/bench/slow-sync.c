/* Preloaded, it makes each sync take 5 ms longer, as on an ordinary disk. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) { return usleep(5000), syscall(SYS_fsync, fd); }
int fdatasync(int fd) { return usleep(5000), syscall(SYS_fdatasync, fd); }
