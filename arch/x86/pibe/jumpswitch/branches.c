// SPDX-License-Identifier: GPL-2.0
/*
 * Keep, for vmlinux and for each module, the table of its functions and of the
 * branches that JumpSwitches may patch. Both come from the list that objtool
 * writes.
 */
#define pr_fmt(fmt) "pibe: " fmt

#include <kunit/visibility.h>
#include <linux/bsearch.h>
#include <linux/elf.h>
#include <linux/kprobes.h>
#include <linux/memory.h>
#include <linux/module.h>
#include <linux/pibe.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/unaligned.h>
#include <linux/xarray.h>
#include <asm/nops.h>
#include <asm/nospec-branch.h>
#include <asm/pibe.h>
#include <asm/sections.h>
#include <asm/text-patching.h>

#include "../switch/plan.h"
#include "../switch/switch.h"
#include "jumpswitch.h"

#define CS_PREFIX	0x2e

/* The core text (not init) of vmlinux or a module. Both arrays are sorted by address. */
struct text {
	unsigned long start, end;
	struct pibe_code_start *functions;
	struct pibe_branch *branches;
	unsigned int nr_functions, nr_branches;
};

/* Every struct text, indexed by its end address. Under pibe_jumpswitch_lock. */
static DEFINE_XARRAY(texts);

static struct text *vmlinux_text __initdata;
static u8 *return_thunk __ro_after_init, *indirect_thunks __ro_after_init;
static const char *off_because __ro_after_init = "a boot option; see the lines above";

const char *pibe_jumpswitch_off_because(void)
{
	return off_because;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_jumpswitch_off_because);

u8 *pibe_thunk_of(const struct pibe_branch *branch)
{
	if (branch->type == PIBE_BRANCH_RETURN)
		return return_thunk;
	return indirect_thunks ? indirect_thunks + branch->reg * RETPOLINE_THUNK_SIZE : NULL;
}

/* Both kinds of element start with the address that orders them. */
static int compare_addresses(const void *left, const void *right)
{
	u32 a = *(const s32 *)left, b = *(const s32 *)right;

	return (a > b) - (a < b);
}

static unsigned int count_below(const void *array, unsigned int nr, size_t size, s32 address)
{
	unsigned int low = 0;

	while (low < nr) {
		unsigned int middle = low + (nr - low) / 2;

		if (compare_addresses(array + middle * size, &address) < 0)
			low = middle + 1;
		else
			nr = middle;
	}
	return low;
}

struct pibe_branch *pibe_branch_from(unsigned long address)
{
	unsigned long index;
	struct text *text;

	lockdep_assert_held(&pibe_jumpswitch_lock);
	xa_for_each_start(&texts, index, text, address) {
		unsigned int below = count_below(text->branches, text->nr_branches,
						 sizeof(*text->branches), max(address, text->start));

		if (below < text->nr_branches)
			return &text->branches[below];
	}
	return NULL;
}
EXPORT_SYMBOL_IF_KUNIT(pibe_branch_from);

const struct pibe_code_start *pibe_function_at(unsigned long address)
{
	unsigned long index = address + 1;
	struct text *text = xa_find(&texts, &index, ULONG_MAX, XA_PRESENT);
	const struct pibe_code_start *function;
	unsigned int below;

	if (!text || address < text->start || address >= text->end)
		return NULL;

	below = count_below(text->functions, text->nr_functions, sizeof(*function), address + 1);
	function = text->functions + below - 1;
	return below && address - function->address < function->size ? function : NULL;
}

static u8 *destination_of(const struct pibe_branch *branch)
{
	return pibe_pointer(branch->end) + get_unaligned((s32 *)pibe_pointer(branch->end) - 1);
}

/* Returns false if boot-time patching has taken the site off the thunks that may be switched. */
static bool read_branch(const struct pibe_plan_entry *site, struct pibe_branch *branch)
{
	const u8 *start = pibe_plan_address(site), *end = pibe_site_end(site);
	unsigned long reg;

	*branch = (struct pibe_branch){
		.end = (long)end,
		.home = (long)start,
		.size = end - start,
		.all_registers = site->weight & PIBE_ARM_ALL_REGISTERS,
	};
	if (site->type == PIBE_PLAN_CALL) {
		reg = (unsigned long)(destination_of(branch) - indirect_thunks) / RETPOLINE_THUNK_SIZE;
		if (reg >= PIBE_NR_REGISTERS)
			return false;
		branch->reg = reg;
		branch->type = start[*start == CS_PREFIX] == CALL_INSN_OPCODE ? PIBE_BRANCH_CALL :
									       PIBE_BRANCH_JUMP;
	}
	return destination_of(branch) == pibe_thunk_of(branch);
}

static void free_text(struct text *text)
{
	kvfree(text->functions);
	kvfree(text->branches);
	kfree(text);
}

static void sort_branches(struct text *text)
{
	sort(text->branches, text->nr_branches, sizeof(*text->branches), compare_addresses, NULL);
}

static struct text *read_text(const struct pibe_plan_entry *list, size_t nr, void *start, void *end)
{
	struct text *text = kzalloc(sizeof(*text), GFP_KERNEL);
	size_t nr_functions = 0;

	if (!text)
		return NULL;

	for (size_t i = 0; i < nr; i++)
		nr_functions += list[i].type == PIBE_PLAN_FUNCTION;
	text->start = (unsigned long)start;
	text->end = (unsigned long)end;
	text->functions = kvmalloc_array(nr_functions, sizeof(*text->functions), GFP_KERNEL);
	text->branches = kvmalloc_array(nr - nr_functions, sizeof(*text->branches), GFP_KERNEL);
	if (!text->functions || !text->branches) {
		free_text(text);
		return NULL;
	}

	for (const struct pibe_plan_entry *entry = list; entry < list + nr; entry++) {
		void *address = pibe_plan_address(entry);

		if (address < start || address >= end)
			continue;
		if (entry->type == PIBE_PLAN_FUNCTION)
			text->functions[text->nr_functions++] = (struct pibe_code_start){
				.address = (long)address,
				.size = entry->weight,
				.is_c = entry->detail & PIBE_FUNCTION_IS_C,
			};
		else if (read_branch(entry, &text->branches[text->nr_branches]))
			text->nr_branches++;
	}

	sort(text->functions, text->nr_functions, sizeof(*text->functions), compare_addresses, NULL);
	sort_branches(text);
	return text;
}

/*
 * text_poke_bp() cannot patch a branch that has a CS prefix. Turn the prefix
 * into a NOP, which leaves the return address where it is.
 */
static void drop_prefix(struct pibe_branch *branch)
{
	static const u8 nop[] = { BYTES_NOP1 };

	if (*pibe_branch_start(branch) == CS_PREFIX) {
		text_poke_early(pibe_branch_start(branch), nop, sizeof(nop));
		branch->size--;
	}
}

/*
 * Register @text, and send its branches to the recorder. None of its code may
 * be running yet. @text is freed on failure.
 */
static int add_text(struct text *text)
{
	int err;

	guard(mutex)(&pibe_jumpswitch_lock);
	err = xa_insert(&texts, text->end, text, GFP_KERNEL);
	if (err) {
		free_text(text);
		return err;
	}

	guard(mutex)(&text_mutex);
	for (unsigned int i = 0; i < text->nr_branches; i++) {
		drop_prefix(&text->branches[i]);
		pibe_start_recording(&text->branches[i]);
	}
	return 0;
}

/**
 * pibe_find_learnable() - read vmlinux's list, before any switch is applied
 * @returns: where every return site leads, or NULL to leave returns alone
 * @indirect: the array that indirect branches lead to, or NULL likewise
 */
void __init pibe_find_learnable(void *returns, void *indirect)
{
	return_thunk = returns;
	indirect_thunks = indirect;
	if (!returns && !indirect) {
		off_because = "no switch is allowed with these thunks";
		return;
	}

	off_because = "out of memory";
	vmlinux_text = read_text(__pibe_learnable_start,
				 __pibe_learnable_end - __pibe_learnable_start, _stext, _etext);
}

static int __init compare_to_home(const void *key, const void *branch)
{
	return compare_addresses(key, &((const struct pibe_branch *)branch)->home);
}

/**
 * pibe_learn_behind() - go on learning what a switch from the plan misses
 * @site: the first of the switch's sites
 * @room: where an instruction may be put to take the misses
 *
 * Return: the size of that instruction and its trap, or 0 if @site may not be learned.
 */
size_t __init pibe_learn_behind(const void *site, u8 *room)
{
	struct pibe_branch *branch = NULL;
	u8 jump[PIBE_JUMP_SIZE];
	s32 home = (long)site;

	if (vmlinux_text)
		branch = bsearch(&home, vmlinux_text->branches, vmlinux_text->nr_branches,
				 sizeof(*branch), compare_to_home);
	if (!branch)
		return 0;

	pibe_write_jump(jump, room, pibe_thunk_of(branch));
	text_poke_early(room, jump, sizeof(jump));
	branch->end = (long)room + JMP32_INSN_SIZE;
	branch->size = JMP32_INSN_SIZE;
	if (branch->type == PIBE_BRANCH_CALL)
		branch->type = PIBE_BRANCH_JUMP;
	return sizeof(jump);
}

/*
 * Start learning in vmlinux. @room is the first byte of the stubs' text that
 * the planned switches have left free. Returns false on failure.
 */
bool __init pibe_start_learning(u8 *room)
{
	struct text *text = vmlinux_text;
	unsigned int kept = 0;

	if (!text || pibe_create_stub_pool(room, __pibe_switches_end))
		return false;

	/*
	 * Drop the branches that now lead to a planned switch. Their misses are
	 * learned at the one jump that pibe_learn_behind() has put behind that
	 * switch.
	 */
	for (unsigned int i = 0; i < text->nr_branches; i++) {
		if (destination_of(&text->branches[i]) == pibe_thunk_of(&text->branches[i]))
			text->branches[kept++] = text->branches[i];
	}
	text->nr_branches = kept;
	sort_branches(text);

	if (!add_text(text))
		off_because = NULL;
	return !off_because;
}

#ifdef CONFIG_MODULES
static const Elf_Shdr *find_list(const Elf_Ehdr *header, const Elf_Shdr *sections)
{
	const char *names = (void *)header + sections[header->e_shstrndx].sh_offset;

	for (const Elf_Shdr *s = sections; s < sections + header->e_shnum; s++) {
		if (!strcmp(names + s->sh_name, PIBE_LEARNABLE_SECTION))
			return s;
	}
	return NULL;
}

/* Runs after the stock patching. A module that cannot learn still has its thunks. */
void pibe_add_module(struct module *mod, const Elf_Ehdr *header, const Elf_Shdr *sections)
{
	const struct module_memory *mem = &mod->mem[MOD_TEXT];
	const Elf_Shdr *list = find_list(header, sections);
	struct text *text;

	if (off_because || !list || !mem->size)
		return;

	text = read_text((void *)list->sh_addr, list->sh_size / sizeof(struct pibe_plan_entry),
			 mem->base, mem->base + mem->size);
	if (!text || add_text(text))
		pr_warn("no memory to learn the branches of %s\n", mod->name);
}

/* Runs before the text is freed. */
void pibe_remove_module(struct module *mod)
{
	const struct module_memory *mem = &mod->mem[MOD_TEXT];
	struct text *text;

	guard(mutex)(&pibe_jumpswitch_lock);
	text = xa_erase(&texts, (unsigned long)mem->base + mem->size);
	if (!text)
		return;

	for (unsigned int i = 0; i < text->nr_branches; i++) {
		pibe_forget(&text->branches[i]);
		pibe_drop_stubs(&text->branches[i]);
	}
	pibe_drop_dead_arms();
	pibe_install_arms();
	free_text(text);
}
#endif

#ifdef CONFIG_KPROBES
/*
 * A kprobe copies the instructions that it displaces, and puts them back when
 * it goes. So return any branch among them to its thunk, and never patch it
 * again.
 */
void pibe_pin_branches(struct kprobe *probe)
{
	unsigned long start = (unsigned long)probe->addr, end = start + MAX_OPTIMIZED_LENGTH;
	struct pibe_branch *branch;

	if (off_because || kprobe_ftrace(probe))
		return;

	guard(mutex)(&pibe_jumpswitch_lock);
	pibe_begin_patching();
	for (branch = pibe_branch_from(start + 1);
	     branch && (unsigned long)pibe_branch_start(branch) < end;
	     branch = pibe_branch_from(branch->end + 1L)) {
		if (branch->pinned)
			continue;
		branch->pinned = true;
		pibe_switch_branch(branch, NULL, 0);
		pibe_forget(branch);
	}
	pibe_end_patching();
}
#endif
