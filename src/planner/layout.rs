//! Which tools are resident: those for which one more model call would cost more than carrying them.

use super::rates::Rates;
use super::statistics::{Statistics, ToolUse, Workload};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::SharedPrefix;
use crate::cache::estimator::TokenEstimator;
use crate::catalog::{Catalog, Group, names};
use crate::wire::prompt::ListPosition;

/// Everything that a choice about one agent's tools rests on.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub statistics: &'a Statistics,
    pub agent: Digest,
    pub catalog: &'a Catalog,
    pub rates: Rates,
    pub estimator: TokenEstimator,
}

#[derive(Debug)]
pub struct Layout {
    /// For each tool of the catalog.
    pub resident: Vec<bool>,
    /// The same, but for what this one conversation forces.
    pub learned: Vec<bool>,
    /// Whether that is a change of plan.
    pub changed: bool,
    /// For each group, whether its names stand in the prefix that all agents share.
    pub common: Vec<bool>,
    pub side: ListPosition,
    /// Whether the list names only servers, and the model searches.
    pub searches: bool,
}

/// What is not the planner's to choose.
pub struct Constraints<'a> {
    /// For each tool, by config or by its nature. `Some(true)` is resident.
    pub pinned: &'a [Option<bool>],
    pub forced: &'a [usize],
    pub system_tokens: f64,
}

/// Dollars, for one conversation.
pub(super) struct Costs {
    /// One more model call, the wait included.
    pub call: f64,
    /// One token that is loaded part of the way through.
    pub loaded: f64,
    /// One token of a shared prefix, by `SharedPrefix`.
    carried: [f64; SharedPrefix::ALL.len()],
}

impl Planner<'_> {
    pub fn choose(&self, constraints: &Constraints, now: Time) -> Layout {
        let (costs, chances, rules) = (self.costs(), self.chances(), self.catalog.api.rules());
        let (count, pinned, groups) = (self.catalog.tools.len(), constraints.pinned, &self.catalog.groups);
        let common: Vec<bool> =
            groups.iter().map(|group| rules.long_descriptions && self.statistics.is_common(group)).collect();
        let carried = costs.carried[SharedPrefix::Tools as usize];
        // What deferring each tool would save. A common server's names are all listed, or none.
        let mut gains = vec![0.0; count];
        for (group, common) in groups.iter().zip(&common) {
            for at in group.members.iter().copied() {
                let saved = self.tokens(at) - if *common { 0.0 } else { self.name_tokens(at) };
                gains[at] =
                    saved * carried - chances[at] * (costs.call * SHARE_OF_A_CALL + self.tokens(at) * costs.loaded);
            }
        }
        let risk = RISK + FIRST_RISK / (f64::from(self.workload().conversations) + 1.0).sqrt();
        let saving = |resident: &[bool]| {
            let listed = groups
                .iter()
                .zip(&common)
                .filter(|(group, common)| **common && group.members.iter().any(|at| !resident[*at]));
            let list: f64 = listed.flat_map(|(group, _)| &group.members).map(|at| self.name_tokens(*at)).sum();
            let fixed =
                list * costs.carried[SharedPrefix::Loader as usize] + LOADER_TOKENS * carried + costs.call * risk;
            (0..count)
                .filter(|at| !resident[*at])
                .map(|at| gains[at])
                .reduce(|sum, gain| sum + gain)
                .map_or(0.0, |gain| gain - fixed)
        };
        let complete = |choice: &dyn Fn(usize) -> bool| {
            let mut resident: Vec<bool> = (0..count).map(|at| pinned[at].unwrap_or_else(|| choice(at))).collect();
            shed(&mut resident, rules.max_tools, |at| pinned[at].is_none().then_some(gains[at]));
            resident
        };
        let (selective, flat) = (complete(&|at| gains[at] <= 0.0), complete(&|_| true));
        let best = if saving(&selective) > saving(&flat) { selective } else { flat };
        let present =
            complete(&|at| self.use_of(at).into_iter().flatten().find_map(|tool| tool.resident).unwrap_or(best[at]));
        let listed =
            |resident: &[bool]| (0..count).filter(|at| !resident[*at]).map(|at| self.name_tokens(at)).sum::<f64>();
        let rewritten = (0..count).filter(|at| best[*at]).map(|at| self.tokens(at)).sum::<f64>()
            + constraints.system_tokens
            + if common.contains(&true) { 0.0 } else { listed(&best) };
        let changed = self.repays(saving(&best) - saving(&present), rewritten, now);
        let learned = if changed { best } else { present };
        let mut resident = learned.clone();
        constraints.forced.iter().for_each(|at| resident[*at] = true);
        shed(&mut resident, rules.max_tools, |at| {
            (pinned[at].is_none() && !constraints.forced.contains(&at)).then_some(gains[at])
        });
        // Where too few tools can be deferred to make room for ours, the client's own list may still fit.
        if count <= rules.max_tools && resident.iter().filter(|is| **is).count() + OUR_TOOLS > rules.max_tools {
            resident.fill(true);
        }
        let side = self.statistics.agent(self.agent).unwrap_or(&self.statistics.all).side();
        Layout { searches: listed(&resident) > MOST_LISTED, resident, learned, changed, common, side }
    }

    /// Dollars for one hidden call, without the wait.
    pub fn call_price(&self) -> f64 {
        self.costs().call - self.rates.wait
    }

    pub(super) fn tokens(&self, at: usize) -> f64 {
        f64::from(self.catalog.tools[at].weight) * self.estimator.tools
    }

    /// The chance that a conversation uses each tool.
    pub(super) fn chances(&self) -> Vec<f64> {
        let mut chances = vec![0.0; self.catalog.tools.len()];
        for group in &self.catalog.groups {
            group.members.iter().zip(self.group_chances(group)).for_each(|(at, chance)| chances[*at] = chance);
        }
        chances
    }

    /// Until a tool has evidence of its own, its server's tools are its prior.
    pub(super) fn group_chances(&self, group: &Group) -> Vec<f64> {
        let counts =
            |tool: Option<&ToolUse>| tool.map_or((0.0, 0.0), |tool| (f64::from(tool.used), f64::from(tool.offered)));
        let members: Vec<_> = group.members.iter().map(|at| self.use_of(*at).map(counts)).collect();
        // Tools that name no server are usually the agent's own, and there to be used.
        let rivals = if group.prefix.is_empty() { group.members.len() } else { self.catalog.tools.len() };
        let unknown = (USUAL_TOOLS / rivals as f64).min(0.3);
        let (used, offered) = members.iter().fold((0.0, 0.0), |sum, [_, all]| (sum.0 + all.0, sum.1 + all.1));
        let server = (used + 1.0) / (offered + 1.0 / unknown);
        let chance = |[own, all]: &[(f64, f64); 2]| {
            let coarse = (all.0 + SERVER_WEIGHT) / (all.1 + SERVER_WEIGHT / server);
            // A tool that one agent alone has would otherwise have its counts taken twice.
            if own.1 + ALONE >= all.1 { coarse } else { (own.0 + coarse * COARSE_WEIGHT) / (own.1 + COARSE_WEIGHT) }
        };
        members.iter().map(chance).collect()
    }

    pub(super) fn costs(&self) -> Costs {
        let (workload, rates) = (self.workload(), &self.rates);
        let requests =
            (f64::from(workload.requests) + 2.0 * USUAL_REQUESTS) / (f64::from(workload.conversations) + 2.0);
        let calls = requests + f64::from(workload.hidden.0) / (f64::from(workload.conversations) + 2.0);
        let context = (f64::from(workload.context) + USUAL_CONTEXT) / (f64::from(workload.requests) + 1.0);
        let written = (f64::from(workload.hidden.1) + 3.0 * USUAL_LOAD_OUTPUT) / (f64::from(workload.hidden.0) + 3.0);
        let loaded = rates.write(workload.tails.best(1, false, rates)).price + rates.read * calls * 0.6;
        Costs {
            call: context * rates.read + written * (rates.output + loaded) + rates.wait,
            loaded,
            carried: std::array::from_fn(|part| {
                let pauses = &workload.shared
                    [if workload.shared[part].count() > 0.0 { part } else { SharedPrefix::Tools as usize }];
                let first_write = (rates.write(pauses.best(rates)).price - rates.read)
                    / (f64::from(workload.conversations) + FIRST_SHARERS);
                requests * pauses.upkeep(rates) + (calls - requests) * rates.read + first_write
            }),
        }
    }

    /// The agent's own counts, and those of all agents.
    pub(super) fn use_of(&self, at: usize) -> [Option<&ToolUse>; 2] {
        let name = &self.catalog.tools[at].name;
        [self.statistics.agent(self.agent), Some(&self.statistics.all)].map(|workload| workload?.tools.get(name))
    }

    fn workload(&self) -> &Workload {
        self.statistics.workload(self.agent)
    }

    fn name_tokens(&self, at: usize) -> f64 {
        (names::split(&self.catalog.tools[at].name).1.len() + 1) as f64 * self.estimator.text
    }

    /// A workload is expected to go on for about as long as it has. A prefix that has expired costs nothing to change.
    fn repays(&self, gain: f64, rewritten_tokens: f64, now: Time) -> bool {
        let workload = self.statistics.agent(self.agent).unwrap_or(&self.statistics.all);
        let write = self.rates.write(self.workload().shared[SharedPrefix::Tools as usize].best(&self.rates));
        let warm = now.since(workload.last_request) < write.lifetime.duration();
        let horizon = f64::from(workload.conversations).clamp(LEAST_HORIZON, MOST_HORIZON);
        gain * horizon > if warm { rewritten_tokens * (write.price - self.rates.read) } else { 0.0 }
    }
}

/// Defers the tools that lose least by it, until they and ours are at most `most`.
fn shed(resident: &mut [bool], most: usize, gain: impl Fn(usize) -> Option<f64>) {
    let count = resident.iter().filter(|resident| **resident).count();
    if count > most || (count < resident.len() && count > most - OUR_TOOLS) {
        let mut free: Vec<_> =
            (0..resident.len()).filter(|at| resident[*at]).filter_map(|at| Some((at, gain(at)?))).collect();
        free.sort_by(|one, other| other.1.total_cmp(&one.1));
        free.into_iter().take(count + OUR_TOOLS - most).for_each(|(at, _)| resident[at] = false);
    }
}

const OUR_TOOLS: usize = 3;

/// The loader's definition, its instruction, and what the provider adds for deferred tools.
const LOADER_TOKENS: f64 = 240.0;

/// Past this many tokens of names, a search costs less than reading them in every call.
const MOST_LISTED: f64 = 8000.0;

/// One call often loads several tools.
const SHARE_OF_A_CALL: f64 = 0.75;

/// Hidden calls for each conversation that deferral must be able to afford beyond those that we expect.
const RISK: f64 = 0.1;

/// More of the same, which fades with evidence.
const FIRST_RISK: f64 = 1.5;

/// A prefix's first write is spread over the conversations so far, and this many more.
const FIRST_SHARERS: f64 = 2.0;

const SERVER_WEIGHT: f64 = 0.7;
const COARSE_WEIGHT: f64 = 10.0;
const ALONE: f64 = 2.0;
const LEAST_HORIZON: f64 = 8.0;
const MOST_HORIZON: f64 = 200.0;

// What is assumed of a workload before it has shown anything.
const USUAL_TOOLS: f64 = 3.0;
const USUAL_REQUESTS: f64 = 5.0;
const USUAL_CONTEXT: f64 = 6000.0;
const USUAL_LOAD_OUTPUT: f64 = 80.0;
