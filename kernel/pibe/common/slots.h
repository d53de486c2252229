/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A lock-free hash table with open addressing, whose keys are pairs of kernel
 * addresses. It holds only the keys; the user keeps counts in a parallel array.
 * Any context, even an NMI, may search it and claim a slot. Its length is a
 * power of two.
 */
#ifndef _KERNEL_PIBE_COMMON_SLOTS_H
#define _KERNEL_PIBE_COMMON_SLOTS_H

#include <linux/atomic.h>
#include <linux/hash.h>
#include <linux/sizes.h>
#include <linux/wordpart.h>

#define PIBE_MAX_SLOTS		SZ_16M

/* Bounds the time that a search spends in a crowded table. */
#define PIBE_MAX_PROBES		64

/* A key has an address in its upper half, so it is never one of these. */
#define PIBE_SLOT_UNUSED	0	/* ends a search */
#define PIBE_SLOT_VACATED	1	/* free, but keys may lie behind it */

/*
 * Pack two addresses into a key. All kernel, module and JIT text fits a
 * sign-extended 32 bits; if @to does not, it is stored as 0.
 */
static __always_inline u64 pibe_slot_key(unsigned long from, unsigned long to)
{
	return (u64)from << 32 | (to == (long)(s32)to ? (u32)to : 0);
}

static inline unsigned long pibe_key_from(u64 key)
{
	return (s32)upper_32_bits(key);
}

static inline unsigned long pibe_key_to(u64 key)
{
	return (s32)lower_32_bits(key);
}

static __always_inline bool pibe_slot_is_free(u64 key)
{
	return key == PIBE_SLOT_UNUSED || key == PIBE_SLOT_VACATED;
}

/* Returns the slot of @key, claiming one if need be, or @nr_slots if none is free. */
static __always_inline u32 pibe_find_slot(atomic64_t *keys, u32 nr_slots, u64 key)
{
	/* The upper bits of a multiplicative hash are the good ones. */
	u32 home = (u64)hash_64(key, 32) * nr_slots >> 32;
	u32 mask = nr_slots - 1;

	for (u32 probe = 0; probe < PIBE_MAX_PROBES; probe++) {
		u32 slot = (home + probe) & mask;
		s64 found = raw_atomic64_read(&keys[slot]);

		if (likely(found == key))
			return slot;
		if (found == PIBE_SLOT_UNUSED)
			break;
	}

	for (u32 probe = 0; probe < PIBE_MAX_PROBES; probe++) {
		u32 slot = (home + probe) & mask;
		s64 found = raw_atomic64_read(&keys[slot]);

		if (pibe_slot_is_free(found) &&
		    raw_atomic64_try_cmpxchg(&keys[slot], &found, key))
			return slot;
		/* Another CPU, or an interrupt, has just claimed it for us. */
		if (found == key)
			return slot;
	}
	return nr_slots;
}

#endif /* _KERNEL_PIBE_COMMON_SLOTS_H */
