// SPDX-License-Identifier: GPL-2.0
//
// Which instructions count as call sites, and how a profile names them. The
// names come from the source and not from addresses, so that a profile stays
// usable after the kernel is rebuilt.

#ifndef PIBE_SITES_H
#define PIBE_SITES_H

#include "Support/KernelInterface.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/Support/StringSaver.h"

namespace pibe {

/// The symbol of an assembly call through a register or a table.
inline constexpr llvm::StringLiteral UnknownSymbol = "[unknown]";

/// An instruction that may become a call in the machine code.
struct Site {
  llvm::CallBase *Call;
  SiteKind Kind;
  /// The callee's symbol, for a kind that has one.
  llvm::StringRef Symbol;

  bool hasFixedCallee() const { return Kind < SiteKind::Indirect; }
  /// The callee of a direct call. Null for other kinds, and for a call through
  /// an alias or with another function type.
  llvm::Function *callee() const {
    return Kind == SiteKind::Direct ? Call->getCalledFunction() : nullptr;
  }
};

/// Returns nothing if \p I will not become a call.
std::optional<Site> asSite(llvm::Instruction &I);
llvm::SmallVector<Site> sitesOf(llvm::Function &F);

/// Whether \p Call is a tail call. It then becomes a jump, and has no return of
/// its own to save.
bool isSiblingCall(const llvm::CallBase &Call);

/// Whether \p Call is a memcmp() of a constant size, which the backend may
/// expand.
bool isFixedComparison(const llvm::CallBase &Call);

bool callsItself(const llvm::Function &F);

/// The key in which a static call keeps its target, if this link can see it.
llvm::GlobalVariable *staticCallKey(const llvm::CallBase &Call);

/// The function's own symbol, and its aliases.
llvm::SmallVector<llvm::StringRef> symbolsOf(const llvm::Function &F);

/// The name that a symbol has in the kernel. LTO adds a number to a static name
/// that several files use, which a traceable kernel takes off after the link.
llvm::StringRef finalName(llvm::StringRef Symbol);

/// One step of an inline chain: a function, and the place of a call in it as a
/// number of lines from the function's start.
struct Frame {
  llvm::StringRef Function; ///< FILE:NAME
  llvm::StringRef Place;    ///< OFFSET or OFFSET.DISCRIMINATOR
};

/// The inlined functions that a call stands in, outermost first. Never empty.
using Chain = llvm::SmallVector<Frame, 4>;

/// Gives functions and calls the names that a profile uses, such as FILE:NAME.
/// The strings that it returns live as long as it does.
class Namer {
public:
  llvm::StringRef name(const llvm::Function &F);
  /// Its symbols, and its name in the source.
  llvm::SmallVector<llvm::StringRef> bareNames(const llvm::Function &F);
  llvm::StringRef calleeName(const Site &S);
  Chain chain(const llvm::CallBase &Call);

  static llvm::StringRef withoutFile(llvm::StringRef Name) {
    return Name.substr(Name.rfind(':') + 1);
  }
  static llvm::StringRef fileOf(llvm::StringRef Name) {
    return Name.drop_back(withoutFile(Name).size());
  }

private:
  llvm::StringRef name(const llvm::DISubprogram &SP);

  llvm::BumpPtrAllocator Memory;
  llvm::UniqueStringSaver Strings{Memory};
  llvm::DenseMap<const llvm::DISubprogram *, llvm::StringRef> Names;
};

} // namespace pibe

#endif
