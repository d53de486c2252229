// SPDX-License-Identifier: GPL-2.0
//
// Which instructions are call sites, and what a profile calls them. Names are
// those of the source, so that a profile outlives the build that made it.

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

struct Site {
  llvm::CallBase *Call;
  SiteKind Kind;
  /// The callee's symbol, for a kind that has one.
  llvm::StringRef Symbol;

  bool hasFixedCallee() const { return Kind < SiteKind::Indirect; }
  /// The function of a direct call, unless it goes by an alias or another type.
  llvm::Function *callee() const {
    return Kind == SiteKind::Direct ? Call->getCalledFunction() : nullptr;
  }
};

std::optional<Site> asSite(llvm::Instruction &I);
llvm::SmallVector<Site> sitesOf(llvm::Function &F);

bool callsItself(const llvm::Function &F);

/// The key in which a static call keeps its target, if this link can see it.
llvm::GlobalVariable *staticCallKey(const llvm::CallBase &Call);

/// The function's own symbol, and its aliases.
llvm::SmallVector<llvm::StringRef> symbolsOf(const llvm::Function &F);

/// One step of an inline chain.
struct Frame {
  llvm::StringRef Function; ///< FILE:NAME
  llvm::StringRef Place;    ///< OFFSET or OFFSET.DISCRIMINATOR
};

/// Outermost first; never empty.
using Chain = llvm::SmallVector<Frame, 4>;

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
