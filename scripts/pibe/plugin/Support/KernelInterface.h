// SPDX-License-Identifier: GPL-2.0
//
// The numbers and names that the plugin shares with the kernel and objtool.
// Each is defined by the C code that its comment names. Those headers need the
// kernel's types, so the plugin keeps this copy, which
// test/kernel-interface.test compares with them.

#ifndef PIBE_KERNELINTERFACE_H
#define PIBE_KERNELINTERFACE_H

namespace pibe {

/// enum pibe_kind in kernel/pibe/common/kind.h.
enum class SiteKind { Direct, Builtin, Asm, Indirect, Static };

/// PIBE_CHUNK_COUNTERS and the two symbols in kernel/pibe/counters/unit.h.
inline constexpr unsigned ChunkCounters = 4096;
inline constexpr char UnitSymbol[] = "__pibe_unit";
inline constexpr char CountTargetSymbol[] = "__pibe_count_target";

/// The list that kernel/pibe/tracing/inlined.c reads.
inline constexpr char InlinedListSymbol[] = "__pibe_inlined";

/// The static key of kernel/pibe/tracing/gates.c, and the sections of the
/// tables in kernel/pibe/tracing/tables.c.
inline constexpr char GateKeySymbol[] = "pibe_gate_key";
inline constexpr char PartsSection[] = ".pibe_table.parts";
inline constexpr char GatesSection[] = ".pibe_table.gates";
inline constexpr char OpenersSection[] = ".pibe_table.openers";
inline constexpr char CallsSection[] = ".pibe_table.calls";

/// PIBE_POISON in arch/x86/pibe/switch/switch.h.
inline constexpr long long Poison = -0x100000;

/// MARKS_SECTION and enum mark_kind in scripts/pibe/objtool/mark_format.h. The
/// mark of a call has the call's SiteKind, so these kinds follow those.
inline constexpr char MarksSection[] = ".discard.pibe_marks";
enum MarkKind { CFunction = 5, RegisterSavingFunction, StubBudget, LeftAlone };

} // namespace pibe

#endif
