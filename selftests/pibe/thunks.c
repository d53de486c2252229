// SPDX-License-Identifier: GPL-2.0

#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "../kselftest.h"
#include "text.h"
#include "thunks.h"

#define LEA_8_RSP_RSP	"\x48\x8d\x64\x24\x08"
#define SHL_0_AT_RSP	"\x48\xc1\x24\x24\x00"
#define LFENCE		"\x0f\xae\xe8"
#define INT3		"\xcc"
/* mov (%rcx), %ecx; lea -ENDBR64(%rcx), %ecx; jrcxz 1f; ud2; 1: */
#define CHECK_ENDBR	"\x8b\x09\x8d\x89\x0d\xf0\xe1\x05\xe3\x02\x0f\x0b"

/* No path through the thunks is this long, so a longer one is a loop. */
#define MAX_STEPS	100

#define NR_REGISTERS	16

static const struct definition {
	const char *symbol;
	enum entry_kind kind;
	enum sites sites;
	/* 0 unless there is an entry for each register. */
	unsigned int stride;
	unsigned int offset;
} definitions[] = {
#define PIBE_THUNK(symbol, kind, sites) { symbol, ENTRY_##kind, SITES_##sites },
#define PIBE_THUNK_ARRAY(symbol, kind, sites, stride, offset) \
	{ symbol, ENTRY_##kind, SITES_##sites, stride, offset },
#include THUNK_LIST
};

static const struct {
	const char *first, *end;
} bounds[] = {
#define PIBE_THUNK_TEXT(first, end) { first, end }
#include THUNK_LIST
};

static const char *const outlier_names[] = {
#define PIBE_THUNK_OUTLIER(symbol) symbol,
#include THUNK_LIST
};

static unsigned long thunks_start, thunks_end, stock;
static unsigned long outliers[ARRAY_SIZE(outlier_names)];

struct entry *entries;
size_t nr_entries;

static int compare_entries(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	return (a->addr > b->addr) - (a->addr < b->addr);
}

static void add_entries(const struct definition *thunk)
{
	unsigned long start = symbol_address(thunk->symbol);

	for (int reg = 0; start && reg < (thunk->stride ? NR_REGISTERS : 1); reg++) {
		entries[nr_entries++] = (struct entry){
			.addr = start + thunk->offset + reg * thunk->stride,
			.kind = thunk->kind,
			.sites = thunk->sites,
			.operand = thunk->stride ? reg : RETURN_ADDRESS,
		};
	}
}

void find_thunks(unsigned long stock_thunk)
{
	thunks_start = symbol_address(bounds->first);
	thunks_end = symbol_address(bounds->end);
	if (!thunks_start || !thunks_end)
		errx(KSFT_FAIL, "/proc/kallsyms does not say where the thunks are");
	for (size_t i = 0; i < ARRAY_SIZE(outliers); i++)
		outliers[i] = symbol_address(outlier_names[i]);
	stock = stock_thunk;

	entries = calloc(ARRAY_SIZE(definitions) * NR_REGISTERS, sizeof(*entries));
	if (!entries)
		err(KSFT_FAIL, "calloc");
	for (size_t i = 0; i < ARRAY_SIZE(definitions); i++)
		add_entries(&definitions[i]);
	qsort(entries, nr_entries, sizeof(*entries), compare_entries);
}

bool in_thunks(unsigned long addr)
{
	const struct symbol *symbol = symbol_at(addr);

	for (size_t i = 0; symbol && i < ARRAY_SIZE(outliers); i++) {
		if (outliers[i] && symbol->addr == outliers[i])
			return true;
	}
	return addr >= thunks_start && addr < thunks_end;
}

const struct entry *entry_at(unsigned long addr)
{
	const struct entry key = { .addr = addr };

	return bsearch(&key, entries, nr_entries, sizeof(*entries), compare_entries);
}

int recorded_operand(unsigned long addr)
{
	const struct entry *entry = entry_at(addr);

	return entry && entry->sites == SITES_LEARNED ? entry->operand : NO_OPERAND;
}

struct path {
	int operand;
	struct protection so_far;
	struct instruction previous;
	/* The fence led straight into the stock thunk, and holds to its end. */
	bool fenced_into_stock;
	int steps;
};

/* Is it a 64-bit MOV from the register @reg, with these other bits of ModRM? */
static bool moves_from(const struct instruction *insn, int reg, unsigned char modrm)
{
	return reg >= 0 && insn->bytes[0] == (0x48 | reg >> 3 << 2) && insn->bytes[1] == 0x89 &&
	       insn->bytes[2] == (modrm | (reg & 7) << 3);
}

/* mov %reg, (%rsp) */
static bool stores_target(const struct instruction *insn, int reg)
{
	return moves_from(insn, reg, 0x04) && insn->bytes[3] == 0x24;
}

/* mov %reg, %rcx, and then the check */
static bool starts_endbr_check(const struct instruction *insn, int reg)
{
	return moves_from(insn, reg, 0xc1) &&
	       !memcmp(bytes_at(insn->addr + insn->len), CHECK_ENDBR, strlen(CHECK_ENDBR));
}

/*
 * A trap is a CALL that would return to an INT3 or UD2, and whose return address
 * is at once replaced with the real target, or dropped to uncover it.
 */
static bool completes_trap(const struct instruction *previous, const struct instruction *insn,
			   int operand)
{
	return previous->flow == FLOW_CALL &&
	       decode(previous->addr + previous->len).flow == FLOW_TRAP &&
	       (stores_target(insn, operand) || instruction_is(insn, LEA_8_RSP_RSP));
}

static bool int3_follows(const struct instruction *insn)
{
	const struct instruction next = decode(insn->addr + insn->len);

	return instruction_is(&next, INT3);
}

static struct protection weaker(struct protection a, struct protection b)
{
	return (struct protection){
		.trapped = a.trapped && b.trapped,
		.fenced = a.fenced && b.fenced,
		.stock = a.stock && b.stock,
		.checks_endbr = a.checks_endbr && b.checks_endbr,
		.stops_straight_line = a.stops_straight_line && b.stops_straight_line,
	};
}

static struct protection follow(unsigned long addr, struct path path)
{
	const struct instruction insn = decode(addr), previous = path.previous;
	bool after_fence = path.so_far.fenced;

	if (!in_thunks(addr) || ++path.steps > MAX_STEPS)
		return (struct protection){};

	path.so_far.stock |= addr == stock;
	if (insn.flow == FLOW_RETURN || insn.flow == FLOW_JUMP)
		path.so_far.stops_straight_line &= int3_follows(&insn);
	if (insn.flow == FLOW_RETURN)
		return path.so_far;

	path.previous = insn;
	path.fenced_into_stock |= after_fence && insn.flow == FLOW_JUMP && insn.dest == stock;
	path.so_far.fenced = path.fenced_into_stock ||
			     (instruction_is(&previous, SHL_0_AT_RSP) &&
			      instruction_is(&insn, LFENCE));

	switch (insn.flow) {
	case FLOW_NEXT:
		if (starts_endbr_check(&insn, path.operand)) {
			path.so_far.checks_endbr = true;
			return follow(addr + insn.len + strlen(CHECK_ENDBR), path);
		}
		path.so_far.trapped |= completes_trap(&previous, &insn, path.operand);
		return follow(addr + insn.len, path);
	case FLOW_CALL:
		/* A call puts a new entry on the return stack, above any earlier trap. */
		path.so_far.trapped = false;
		return follow(insn.dest, path);
	case FLOW_JUMP:
		return follow(insn.dest, path);
	case FLOW_CONDITIONAL_JUMP:
		return weaker(follow(insn.dest, path), follow(addr + insn.len, path));
	default:
		return (struct protection){};
	}
}

struct protection protection_from(const struct entry *entry)
{
	return follow(entry->addr, (struct path){
		.operand = entry->operand,
		.so_far = { .stock = !stock, .stops_straight_line = true },
	});
}
