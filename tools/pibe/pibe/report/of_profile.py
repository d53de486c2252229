# SPDX-License-Identifier: GPL-2.0
"""Work out the report's figures from a profile, for a kernel that thunks every branch."""

from pibe.image.exemptions import exemptions
from pibe.profiles import listing
from pibe.report.figures import Exempt, Figures
from pibe_kbuild.profile import Profile


def profile_figures(profile: Profile) -> Figures:
    description = listing.describe(listing.summarize(profile))
    if profile.dropped:
        description += f"; {profile.dropped:,} events were dropped, so some counts are too low"
    figures = Figures(
        profile.path, description, [Exempt(e.symbol, e.reason, None) for e in exemptions()]
    )
    for (caller, callee, _, kind), runs in profile.counts.items():
        is_indirect = kind == "indirect"
        figures.edges[caller, callee]["indirect" if is_indirect else "direct"] += runs
        figures.thunks[callee].returns += runs
        if is_indirect:
            figures.thunks[caller].calls += runs
        figures.subsystem(caller).runs += runs
    return figures
