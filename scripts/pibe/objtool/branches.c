// SPDX-License-Identifier: GPL-2.0
/*
 * Find the branches in a file. This does not use check()'s instructions, which
 * have been rewritten according to annotations that PIBE does not trust.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <asm/insn.h>
#include <linux/kernel.h>
#include <objtool/warn.h>

#include "branches.h"

#define INDIRECT_THUNK_PREFIX "__x86_indirect_thunk_"

/* In the order of the instruction encoding. */
static const char *const registers[] = {
	"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi",
	"r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
};

void *grow_array(void *array, size_t count, size_t size)
{
	/*
	 * The capacity doubles, so the array is full whenever its length is a
	 * power of two.
	 */
	if (!(count & (count - 1))) {
		array = reallocarray(array, count ? 2 * count : 1, size);
		if (!array)
			err(1, "%s", objname);
	}
	memset(array + count * size, 0, size);
	return array;
}

void report_error(struct place place, const char *message)
{
	char *where = offstr(place.sec, place.offset);

	fprintf(stderr, "%s: error: objtool: %s: %s\n", objname, where, message);
	free(where);
}

int compare_places(struct place a, struct place b)
{
	if (a.sec != b.sec)
		return a.sec->idx - b.sec->idx;
	return (a.offset > b.offset) - (a.offset < b.offset);
}

struct place reloc_place(struct reloc *reloc)
{
	struct symbol *sym = reloc->sym;

	return (struct place){ sym->sec->idx ? sym->sec : NULL, sym->offset + reloc_addend(reloc) };
}

size_t count_before(struct place place, const void *array, size_t count,
		    struct place (*place_of)(const void *array, size_t index))
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare_places(place_of(array, middle), place) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct place place_in_file(const void *all, size_t index)
{
	return ((const struct branch *)all)[index].at;
}

struct branch *branch_from(const struct branches *branches, struct place place)
{
	size_t first = count_before(place, branches->all, branches->count, place_in_file);

	if (first == branches->count || branches->all[first].at.sec != place.sec)
		return NULL;
	return &branches->all[first];
}

struct branch *next_branch(const struct branches *branches, struct branch *branch)
{
	struct branch *next = branch + 1;

	return next < branches->all + branches->count && next->at.sec == branch->at.sec ?
		next : NULL;
}

static bool classify(const struct insn *insn, struct branch *branch)
{
	const u8 *opcode = insn->opcode.bytes;
	int extension = X86_MODRM_REG(insn->modrm.value);

	if (insn->vex_prefix.nbytes)
		return false;

	switch (opcode[0]) {
	case 0xe8:
		branch->op = OP_CALL;
		return true;
	case 0xe9:
	case 0xeb:
		branch->op = OP_JUMP;
		return true;
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:
		branch->op = OP_CONDITIONAL_JUMP;
		return true;
	case 0x0f:
		branch->op = OP_CONDITIONAL_JUMP;
		return (opcode[1] & 0xf0) == 0x80;
	case 0xc2:
	case 0xc3:
		branch->op = OP_RETURN;
		branch->way = WAY_BARE;
		return true;
	case 0xff:
		branch->op = extension == 2 ? OP_CALL : OP_JUMP;
		branch->way = WAY_BARE;
		return extension == 2 || extension == 4;
	default:
		return false;
	}
}

static int thunk_register(const char *name)
{
	const size_t prefix = strlen(INDIRECT_THUNK_PREFIX);

	if (strncmp(name, INDIRECT_THUNK_PREFIX, prefix))
		return -1;
	for (size_t reg = 0; reg < ARRAY_SIZE(registers); reg++) {
		if (!strcmp(name + prefix, registers[reg]))
			return reg;
	}
	return -1;
}

static void resolve(struct elf *elf, const struct insn *insn, struct branch *branch)
{
	unsigned long end = branch->at.offset + branch->len;
	struct reloc *reloc;

	reloc = find_reloc_by_dest_range(elf, branch->at.sec, branch->at.offset, branch->len);
	if (reloc && reloc->sym->type != STT_SECTION)
		branch->symbol = reloc->sym;
	if (branch->way == WAY_BARE)
		return;

	if (!reloc) {
		branch->dest = (struct place){ branch->at.sec, end + insn->immediate.value };
		return;
	}

	branch->dest = reloc_place(reloc);
	branch->dest.offset += end - reloc_offset(reloc);
	if (!branch->symbol || branch->dest.offset != branch->symbol->offset)
		return;

	branch->reg = thunk_register(branch->symbol->name);
	if (branch->reg >= 0) {
		branch->way = WAY_THUNK;
	} else if (branch->op == OP_JUMP && !strcmp(branch->symbol->name, RETURN_THUNK)) {
		branch->op = OP_RETURN;
		branch->way = WAY_THUNK;
	}
}

static int decode_section(struct branches *branches, struct section *sec)
{
	struct insn insn;

	for (unsigned long offset = 0; offset < sec->sh.sh_size; offset += insn.length) {
		struct branch branch = { .at = { sec, offset }, .home = { sec, offset } };
		int left = min_t(unsigned long, sec->sh.sh_size - offset, MAX_INSN_SIZE);

		if (insn_decode(&insn, sec->data->d_buf + offset, left, INSN_MODE_64) < 0) {
			report_error(branch.at, "can't decode the instruction, so can't check what follows");
			return -1;
		}
		if (!classify(&insn, &branch))
			continue;

		branch.len = insn.length;
		resolve(branches->elf, &insn, &branch);
		*append(branches->all, branches->count) = branch;
	}
	return 0;
}

static void mark_replaceable(struct branches *branches, struct place start, unsigned int len,
			     struct place home)
{
	struct branch *b = branch_from(branches, start);

	for (; b && b->at.offset < start.offset + len; b = next_branch(branches, b)) {
		b->replaceable = true;
		b->home = (struct place){ home.sec, home.offset + b->at.offset - start.offset };
	}
}

static int read_alternatives(struct branches *branches)
{
	struct special_alt *alt, *next;
	LIST_HEAD(alts);

	if (special_get_alts(branches->elf, &alts))
		return -1;

	list_for_each_entry_safe(alt, next, &alts, list) {
		struct place home = { alt->orig_sec, alt->orig_off };

		if (alt->group)
			mark_replaceable(branches, home, alt->orig_len, home);
		if (alt->group && alt->new_len)
			mark_replaceable(branches, (struct place){ alt->new_sec, alt->new_off },
					 alt->new_len, home);
		free(alt);
	}
	return 0;
}

int decode_branches(struct elf *elf, struct branches *branches)
{
	struct section *sec;

	*branches = (struct branches){ .elf = elf };

	list_for_each_entry(sec, &elf->sections, list) {
		/* The linker script drops .discard.*. */
		if (!(sec->sh.sh_flags & SHF_EXECINSTR) || sec->sh.sh_type != SHT_PROGBITS ||
		    !strncmp(sec->name, ".discard.", strlen(".discard.")))
			continue;
		if (decode_section(branches, sec))
			return -1;
		branches->text_bytes += sec->sh.sh_size;
	}
	return read_alternatives(branches);
}
