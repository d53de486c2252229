// SPDX-License-Identifier: GPL-2.0
/*
 * The tests of the suite "general" that use files, directories, devices and
 * descriptors. The suite broadens the training run.
 */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "driver.h"

#define OTHER_PATH "/tmp/other"

static void read_file(void)
{
	CHECK(lseek(fd, 0, SEEK_SET));
	CHECK(read(fd, buffer, 1));
	CHECK(read(fd, buffer, 100));
	CHECK(read(fd, buffer, PAGE));
	CHECK(pread(fd, buffer, 4 * PAGE, PAGE));
}

static void overwrite_file(void)
{
	CHECK(lseek(fd, 0, SEEK_SET));
	CHECK(write(fd, buffer, 1));
	CHECK(write(fd, buffer, 100));
	CHECK(pwrite(fd, buffer, 2 * PAGE, PAGE));
}

static void use_vectors(void)
{
	struct iovec parts[] = { { buffer, 16 }, { buffer + 16, 500 } };

	CHECK(lseek(fd, 0, SEEK_SET));
	CHECK(writev(fd, parts, 2));
	CHECK(readv(fd, parts, 2));
	CHECK(pwritev(fd, parts, 2, PAGE));
	CHECK(preadv(fd, parts, 2, PAGE));
}

static void create_and_unlink(void)
{
	int file = CHECK(open(OTHER_PATH, O_WRONLY | O_CREAT | O_APPEND, 0644));

	CHECK(write(file, buffer, 2 * PAGE));
	CHECK(fsync(file));
	close(file);
	CHECK(unlink(OTHER_PATH));
}

static void resize_file(void)
{
	CHECK(ftruncate(fd, 0));
	CHECK(fallocate(fd, 0, 0, 2 * PAGE));
	CHECK(truncate(FILE_PATH, 100));
}

static void make_links(void)
{
	struct stat status;

	CHECK(symlink(FILE_PATH, OTHER_PATH));
	CHECK(readlink(OTHER_PATH, buffer, PAGE));
	CHECK(lstat(OTHER_PATH, &status));
	CHECK(stat(OTHER_PATH, &status));
	CHECK(unlinkat(AT_FDCWD, OTHER_PATH, 0));
	CHECK(link(FILE_PATH, OTHER_PATH));
	CHECK(unlink(OTHER_PATH));
}

static void change_attributes(void)
{
	CHECK(chmod(FILE_PATH, 0600));
	CHECK(fchmod(fd, 0644));
	CHECK(fchown(fd, 0, 0));
	CHECK(futimens(fd, NULL));
}

/* Other C libraries make these calls where glibc makes newer ones. */
static void use_older_calls(void)
{
	struct stat status;

	close(CHECK(syscall(SYS_open, FILE_PATH, O_RDONLY)));
	CHECK(syscall(SYS_stat, FILE_PATH, &status));
	CHECK(syscall(SYS_lstat, FILE_PATH, &status));
	CHECK(syscall(SYS_fstat, fd, &status));
}

static void look_up_paths(void)
{
	struct statx extended;
	struct stat status;

	CHECK(statx(AT_FDCWD, FILE_PATH, 0, STATX_BASIC_STATS, &extended));
	CHECK(access("/bin/sh", X_OK));
	CHECK(stat("/bin/../dev/./null", &status));
	CHECK(stat("/bin/busybox", &status));
	EXPECT(open("/tmp/missing", O_RDONLY) < 0 && errno == ENOENT);
}

static void change_directory(void)
{
	CHECK(chdir("/tmp"));
	EXPECT(getcwd(buffer, PAGE));
	close(CHECK(open("file", O_RDWR | O_CLOEXEC)));
	CHECK(chdir("/"));
}

static void list(const char *path)
{
	int directory = CHECK(open(path, O_RDONLY | O_DIRECTORY));

	while (CHECK(getdents64(directory, buffer, PAGE)))
		;
	close(directory);
}

static void list_directories(void)
{
	list("/tmp");
	list("/proc/self/fd");
	list("/sys/kernel");
}

static void read_whole(const char *path)
{
	int file = CHECK(open(path, O_RDONLY));

	while (CHECK(read(file, buffer, PAGE)))
		;
	close(file);
}

static void read_pseudo_files(void)
{
	read_whole("/proc/self/stat");
	read_whole("/proc/self/maps");
	read_whole("/proc/uptime");
	read_whole("/proc/sys/kernel/pid_max");
	read_whole("/sys/devices/system/cpu/online");
}

static void read_device(const char *path, size_t size)
{
	int device = CHECK(open(path, O_RDONLY));

	CHECK(read(device, buffer, size));
	close(device);
}

static void read_devices(void)
{
	read_device("/dev/null", 1);
	read_device("/dev/zero", PAGE);
	read_device("/dev/urandom", 32);
}

static void control_descriptors(void)
{
	int copy = CHECK(dup(fd));
	int available;

	CHECK(dup2(fd, copy));
	CHECK(dup3(fd, copy, O_CLOEXEC));
	CHECK(fcntl(copy, F_SETFD, 0));
	CHECK(fcntl(copy, F_SETFL, CHECK(fcntl(copy, F_GETFL)) ^ O_NONBLOCK));
	CHECK(ioctl(copy, FIONREAD, &available));
	EXPECT(!isatty(copy));
	close(copy);
}

static void lock_record(void)
{
	CHECK(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }));
	CHECK(fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_UNLCK }));
}

static void copy_to_memory_file(void)
{
	int copy = CHECK(memfd_create("copy", 0));

	CHECK(sendfile(copy, fd, &(off_t){ 0 }, 2 * PAGE));
	close(copy);
}

const struct test general_file_tests[] = {
	{ "file_read", open_small_file, read_file, 160 },
	{ "file_write", open_small_file, overwrite_file, 170 },
	{ "vectors", open_small_file, use_vectors, 140 },
	{ "create", NULL, create_and_unlink, 50 },
	{ "resize", open_small_file, resize_file, 80 },
	{ "links", open_small_file, make_links, 40 },
	{ "attributes", open_small_file, change_attributes, 180 },
	{ "older_calls", open_small_file, use_older_calls, 120 },
	{ "lookup", open_small_file, look_up_paths, 70 },
	{ "chdir", open_small_file, change_directory, 140 },
	{ "readdir", NULL, list_directories, 40 },
	{ "pseudo_files", NULL, read_pseudo_files, 20 },
	{ "devices", NULL, read_devices, 80 },
	{ "descriptors", open_small_file, control_descriptors, 210 },
	{ "record_lock", open_small_file, lock_record, 500 },
	{ "sendfile", open_small_file, copy_to_memory_file, 70 },
	{},
};
