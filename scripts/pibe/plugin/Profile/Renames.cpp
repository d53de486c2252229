// SPDX-License-Identifier: GPL-2.0

#include "Profile/Renames.h"
#include "Support/Options.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;
using namespace pibe;

using NameSet = DenseSet<StringRef>;

/// A clue is something that an old and a new function may have in common: the
/// name, or else the file together with a call that the function makes or
/// receives. Each shared clue is a vote that they are the same function.
enum ClueKind : unsigned { SameName, SameCallee, SameCaller };
using Clue = std::tuple<unsigned, StringRef, StringRef, StringRef>;
using Clues = DenseMap<Clue, NameSet>;

/// An equal name in another file outweighs any number of other clues.
static constexpr unsigned VotesForName = 1 << 20;

static NameSet functionsIn(ArrayRef<NamedCall> Calls) {
  NameSet Names;
  for (const NamedCall &Call : Calls) {
    Names.insert(Call.Callee);
    for (const Frame &F : Call.Frames)
      Names.insert(F.Function);
  }
  return Names;
}

static Clues findClues(ArrayRef<NamedCall> Calls, const NameSet &Subjects) {
  Clues Found;
  for (StringRef Name : Subjects)
    Found[{SameName, "", "", Namer::withoutFile(Name)}].insert(Name);
  for (const NamedCall &Call : Calls)
    for (auto [I, Outer] : enumerate(Call.Frames)) {
      StringRef Inner = I + 1 < Call.Frames.size() ? Call.Frames[I + 1].Function
                                                   : Call.Callee;
      if (Subjects.contains(Outer.Function))
        Found[{SameCallee, Namer::fileOf(Outer.Function), Outer.Place,
               Namer::withoutFile(Inner)}]
            .insert(Outer.Function);
      if (Subjects.contains(Inner))
        Found[{SameCaller, Namer::fileOf(Inner), Outer.Place, Outer.Function}]
            .insert(Inner);
    }
  return Found;
}

/// Whether \p File has been removed from the kernel's tree. That is not so for
/// a file of another link, or of an out-of-tree module.
static bool wasDeleted(StringRef File) {
  auto Exists = [](StringRef Path) {
    return any_of(opts::Roots, [&](const std::string &Root) {
      return sys::fs::exists(Root + "/" + Path);
    });
  };
  return !Exists(File) && Exists(File.split('/').first);
}

/// The name with most votes. A tie has no winner, so that the order of a hash
/// table never decides the result.
static std::optional<StringRef>
winner(const DenseMap<StringRef, unsigned> &Votes) {
  auto Best = max_element(Votes, less_second());
  if (count(make_second_range(Votes), Best->second) > 1)
    return std::nullopt;
  return Best->first;
}

DenseMap<StringRef, StringRef> pibe::findRenames(ArrayRef<NamedCall> Profiled,
                                                 ArrayRef<NamedCall> Linked) {
  NameSet Old = functionsIn(Profiled), New = functionsIn(Linked), LinkedFiles;
  for (StringRef Name : New)
    LinkedFiles.insert(Namer::fileOf(Name));

  NameSet Gone, GoneFiles, GoneNames, Candidates;
  for (StringRef Name : Old)
    if (StringRef File = Namer::fileOf(Name);
        !File.empty() && !New.contains(Name) &&
        (LinkedFiles.contains(File) || wasDeleted(File.drop_back()))) {
      Gone.insert(Name);
      GoneFiles.insert(File);
      GoneNames.insert(Namer::withoutFile(Name));
    }
  for (StringRef Name : New)
    if (StringRef File = Namer::fileOf(Name);
        !File.empty() && !Old.contains(Name) &&
        (GoneFiles.contains(File) ||
         GoneNames.contains(Namer::withoutFile(Name))))
      Candidates.insert(Name);

  Clues Offered = findClues(Linked, Candidates);
  DenseMap<StringRef, DenseMap<StringRef, unsigned>> Votes;
  for (const auto &[Kept, Before] : findClues(Profiled, Gone))
    for (StringRef After : Offered.lookup(Kept))
      for (StringRef Name : Before)
        Votes[Name][After] += std::get<0>(Kept) == SameName ? VotesForName : 1;

  DenseMap<StringRef, StringRef> Renames;
  for (const auto &[Name, ForName] : Votes)
    if (std::optional<StringRef> After = winner(ForName))
      Renames[Name] = *After;
  return Renames;
}
