/* Preloaded into the proxy. A file that the test writes says how far ahead the wall clock is, and whether the disk is full. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile const struct { int64_t seconds_ahead, disk_is_full; } *dials;

__attribute__((constructor)) static void map_dials(void) {
    int file = open(getenv("MACHINE_DIALS"), O_RDONLY);
    dials = mmap(NULL, sizeof *dials, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && dials && clock == CLOCK_REALTIME) time->tv_sec += dials->seconds_ahead;
    return result;
}

static int has_no_room(int file) {
    struct stat status;
    if (!dials || !dials->disk_is_full || fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
    errno = ENOSPC;
    return 1;
}

ssize_t write(int file, const void *bytes, size_t count) {
    return has_no_room(file) ? -1 : syscall(SYS_write, file, bytes, count);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    return has_no_room(file) ? -1 : syscall(SYS_pwrite64, file, bytes, count, offset);
}

ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
    return pwrite64(file, bytes, count, offset);
}
