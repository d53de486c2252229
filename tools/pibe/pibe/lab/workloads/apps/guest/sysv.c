// SPDX-License-Identifier: GPL-2.0
/*
 * dbench starts its clients with one System V segment and one semaphore, but
 * the demo's kernels have no System V IPC. This library is preloaded into
 * dbench and imitates both in shared memory. The measured work uses neither.
 */

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

#define ONLY_ID 1
#define POLL_MICROSECONDS 10000

static void *segment;
static struct {
	atomic_int value, waiters;
} *semaphore;

static void *map_shared(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

int shmget(key_t, size_t size, int)
{
	segment = map_shared(size);
	return segment == MAP_FAILED ? -1 : ONLY_ID;
}

void *shmat(int, const void *, int)
{
	return segment;
}

/*
 * dbench calls this only to remove the segment. The mapping goes away by itself
 * when its last user exits.
 */
int shmctl(int, int, struct shmid_ds *)
{
	return 0;
}

int semget(key_t, int, int)
{
	semaphore = map_shared(sizeof(*semaphore));
	return semaphore == MAP_FAILED ? -1 : ONLY_ID;
}

int semop(int, struct sembuf *operation, size_t)
{
	semaphore->value += operation->sem_op;
	if (!operation->sem_op) {
		semaphore->waiters++;
		while (semaphore->value)
			usleep(POLL_MICROSECONDS);
		semaphore->waiters--;
	}
	return 0;
}

int semctl(int, int, int command, ...)
{
	return command == GETZCNT ? semaphore->waiters : 0;
}
