//! Chooses the resident tools: those for which a hidden call would cost more than carrying them in every prompt.
//!
//! The choice takes three steps. First each tool is judged alone. Then the tools that gain by deferral must together
//! pay for the loader, or none is deferred. Last, as a new set of resident tools is a new prefix that must be written
//! to the cache, it replaces the set in use only if it is expected to repay that write.
//!
//! A tool that is used clearly less when deferred is resident whatever that costs.

use super::Planner;
use super::costs::Costs;
use super::placement::{Pin, PlacementReason};
use crate::base::time::Time;
use crate::cache::chain::SharedPrefix;
use crate::wire::prompt::ListPosition;

/// The most tools that we add to a request: the loader, the search and the dispatcher.
const OUR_TOOLS: usize = 3;

/// The tokens of the loader's definition and instruction, and of what the provider adds for deferred tools.
const LOADER_TOKENS: f64 = 240.0;

/// Past this many tokens of names, a search costs less than reading them in every call.
const MAX_LISTED_TOKENS: f64 = 8000.0;

/// The share of a hidden call that one tool is charged. It is less than all, as one call often loads several tools.
const SHARE_OF_A_CALL: f64 = 0.75;

/// A safety margin: deferral must still pay with this many more hidden calls in each conversation than we expect.
const LASTING_MARGIN: f64 = 0.1;

/// A further margin for a new workload, which fades with the square root of its conversations.
const EARLY_MARGIN: f64 = 1.5;

/// Our counts of tokens are estimates, so a prefix is filled to this multiple of the cache's minimum.
const MINIMUM_MARGIN: f64 = 1.1;

/// The bounds on the number of future conversations over which a change of plan must repay its write.
const MIN_HORIZON: f64 = 8.0;
const MAX_HORIZON: f64 = 200.0;

/// A tool that fewer conversations than this were offered is placed more by our priors than by its own record.
const ENOUGH_CONVERSATIONS: f32 = 10.0;

/// Counts fade, so a tool that is left with less than this many uses counts as not called.
const FADED_USES: f32 = 0.5;

/// How a conversation's tools are presented to the model.
#[derive(Debug)]
pub struct Layout {
    /// For each tool of the catalog, whether it is resident in this conversation.
    pub resident: Vec<bool>,
    /// For each tool, why it has that place.
    pub reasons: Vec<PlacementReason>,
    /// The same as `resident`, without the tools that only this conversation forces. It is what later conversations start from.
    pub learned: Vec<bool>,
    /// Whether `learned` replaces the set that was in use.
    pub changed: bool,
    /// The tools that are resident because conversations call them clearly less often when they are deferred.
    pub underused_when_deferred: Vec<usize>,
    /// For each group of the catalog, whether its names stand in the prefix that all agents share.
    pub common: Vec<bool>,
    /// Whether the other names go before or after the client's system prompt.
    pub list_position: ListPosition,
    /// Whether the list names only servers, so that the model must search for tools.
    pub searches: bool,
}

/// What is not the planner's to choose.
pub struct Constraints<'a> {
    /// For each tool, the place that the config or its nature gives it.
    pub pinned: &'a [Option<Pin>],
    /// The tools that must be resident in this one conversation.
    pub forced: &'a [usize],
    /// The size of the system prompt, which is written again whenever the tools before it change.
    pub system_tokens: f64,
}

pub(super) fn choose(planner: &Planner, constraints: &Constraints, now: Time) -> Layout {
    let choice = LayoutChoice::new(planner, constraints);
    let (best, loader) = choice.cheapest();
    let history = planner.history();
    let present = choice.resident_set(|tool| history.is_resident(tool).unwrap_or(best[tool]));
    let repays = choice.change_repays(&present, &best, now);
    let learned = if repays { best.clone() } else { present };
    let underused: Vec<usize> = resident_tools(&learned).filter(|&tool| choice.underused[tool]).collect();
    let changed = repays || underused.iter().any(|&tool| history.is_resident(tool) == Some(false));
    let resident = choice.with_forced_tools(&learned);
    // Standing orders are listed beside a search too, so only the names count here.
    let name_tokens: f64 = deferred_tools(&resident).map(|tool| planner.name_tokens(tool)).sum();
    let steps = Steps { loader, best: &best, learned: &learned, resident: &resident };
    let reasons = (0..resident.len()).map(|tool| choice.reason(tool, &steps)).collect();
    Layout {
        reasons,
        searches: name_tokens > MAX_LISTED_TOKENS,
        resident,
        learned,
        changed,
        underused_when_deferred: underused,
        common: choice.common,
        list_position: planner.statistics.own_or_all(planner.agent).list_position(),
    }
}

/// Whether the tools that gain by deferral together pay for the loader.
#[derive(Clone, Copy)]
enum LoaderVerdict {
    Pays,
    /// They would, but for the margin that a new workload gets.
    TooEarly,
    DoesNotPay,
}

/// What each step of the choice came to.
struct Steps<'a> {
    loader: LoaderVerdict,
    best: &'a [bool],
    learned: &'a [bool],
    resident: &'a [bool],
}

/// The figures with which sets of resident tools are compared. Such a set has one flag for each tool of the catalog.
struct LayoutChoice<'a> {
    planner: &'a Planner<'a>,
    constraints: &'a Constraints<'a>,
    costs: Costs,
    /// For each group, whether its names stand in the prefix that all agents share.
    common: Vec<bool>,
    /// For each tool, the dollars that deferring it saves a conversation. It is negative for a tool that is used often.
    gains: Vec<f64>,
    /// For each tool, whether it is used clearly less when deferred, and has no pin that settles its place.
    underused: Vec<bool>,
    /// The most tools that the API takes in one request.
    max_tools: usize,
}

impl<'a> LayoutChoice<'a> {
    fn new(planner: &'a Planner<'a>, constraints: &'a Constraints<'a>) -> Self {
        let rules = planner.catalog.api.rules();
        let costs = planner.costs();
        // The shared names stand in the loader's description, which only some APIs allow to be long.
        let groups = planner.catalog.groups.iter();
        let common: Vec<bool> =
            groups.map(|group| rules.long_descriptions && planner.statistics.is_common(group)).collect();
        let gains = deferral_gains(planner, &costs, &common);
        let history = planner.history();
        let pins = constraints.pinned.iter().enumerate();
        let underused = pins.map(|(tool, pin)| pin.is_none() && history.is_underused(tool)).collect();
        Self { planner, constraints, costs, common, gains, underused, max_tools: rules.max_tools }
    }

    /// The set that would cost least if changing to it were free.
    fn cheapest(&self) -> (Vec<bool>, LoaderVerdict) {
        let selective = self.filled_to_cache_minimum(self.resident_set(|tool| self.gains[tool] <= 0.0));
        let everything = self.resident_set(|_| true);
        let (selective_saves, everything_saves) = (self.saving(&selective), self.saving(&everything));
        if selective_saves > everything_saves {
            (selective, LoaderVerdict::Pays)
        } else if selective_saves + self.costs.hidden_call * self.early_margin() > everything_saves {
            (everything, LoaderVerdict::TooEarly)
        } else {
            (everything, LoaderVerdict::DoesNotPay)
        }
    }

    /// A prefix below the cache's minimum is billed in full in every call, so a longer one may cost less. This adds the
    /// tools that gain least by deferral until it is long enough, if it can be made so.
    fn filled_to_cache_minimum(&self, resident: Vec<bool>) -> Vec<bool> {
        let wanted = self.planner.rates.automatic_minimum * MINIMUM_MARGIN;
        let mut tokens = self.rewritten_tokens(&resident) + LOADER_TOKENS;
        if tokens >= wanted || tokens * self.costs.uncached_token <= wanted * self.costs.resident_token {
            return resident;
        }
        let is_free = |tool: &usize| self.constraints.pinned[*tool].is_none();
        let mut candidates: Vec<usize> = deferred_tools(&resident).filter(is_free).collect();
        let gain_per_token = |tool: usize| self.gains[tool] / self.planner.definition_tokens(tool);
        candidates.sort_by(|&one, &other| gain_per_token(one).total_cmp(&gain_per_token(other)));
        let mut filled = resident.clone();
        for tool in candidates {
            filled[tool] = true;
            tokens += self.planner.definition_tokens(tool) - self.planner.listing_tokens(tool);
            if tokens >= wanted {
                self.fit_to_limit(&mut filled, &[]);
                return filled;
            }
        }
        resident
    }

    /// The last step that moved a tool, or else why it was judged as it was.
    fn reason(&self, tool: usize, steps: &Steps) -> PlacementReason {
        let resident = steps.resident[tool];
        if let Some(pin) = self.constraints.pinned[tool]
            && pin.resident == resident
        {
            return pin.reason;
        }
        if resident != steps.learned[tool] {
            let is_forced = self.constraints.forced.contains(&tool);
            return if is_forced { PlacementReason::InUse } else { PlacementReason::ToolLimit };
        }
        if self.underused[tool] {
            return if resident { PlacementReason::UsedLessWhenDeferred } else { PlacementReason::ToolLimit };
        }
        if resident != steps.best[tool] {
            return PlacementReason::ChangeWouldNotPay;
        }
        let gains_by_deferral = self.gains[tool] > 0.0;
        match (resident, gains_by_deferral, steps.loader) {
            (true, true, LoaderVerdict::TooEarly) => PlacementReason::TooLittleEvidence,
            (true, true, LoaderVerdict::Pays) if self.planner.rates.automatic_minimum > 0.0 => {
                PlacementReason::CacheMinimum
            }
            (true, true, _) => PlacementReason::LoaderWouldNotPay,
            (false, false, _) => PlacementReason::ToolLimit,
            _ => self.reason_when_judged_alone(tool, resident),
        }
    }

    fn reason_when_judged_alone(&self, tool: usize, resident: bool) -> PlacementReason {
        if resident && self.planner.definition_tokens(tool) <= self.planner.listing_tokens(tool) {
            return PlacementReason::Small;
        }
        let (offered, used) = match self.planner.history().by_all_agents(tool) {
            Some(record) => (record.offered, record.used),
            None => (0.0, 0.0),
        };
        if resident && used >= FADED_USES {
            PlacementReason::CalledOften
        } else if offered < ENOUGH_CONVERSATIONS {
            PlacementReason::TooLittleEvidence
        } else if resident {
            PlacementReason::Small
        } else {
            PlacementReason::CalledRarely
        }
    }

    /// The set that follows `is_wanted` as far as the pins, the underused tools and the API's limit allow.
    fn resident_set(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<bool> {
        let pins = self.constraints.pinned.iter().enumerate();
        let mut resident: Vec<bool> = pins
            .map(|(tool, pin)| pin.map_or_else(|| self.underused[tool] || is_wanted(tool), |pin| pin.resident))
            .collect();
        self.fit_to_limit(&mut resident, &[]);
        resident
    }

    fn with_forced_tools(&self, learned: &[bool]) -> Vec<bool> {
        let mut resident = learned.to_vec();
        for &tool in self.constraints.forced {
            resident[tool] = true;
        }
        self.fit_to_limit(&mut resident, self.constraints.forced);
        // Where too few tools can be deferred to make room for ours, the client's own list may still fit.
        if resident.len() <= self.max_tools && resident_tools(&resident).count() + OUR_TOOLS > self.max_tools {
            resident.fill(true);
        }
        resident
    }

    /// Defers the tools that lose least by it, until the rest and our own are within the API's limit.
    fn fit_to_limit(&self, resident: &mut [bool], forced: &[usize]) {
        let count = resident_tools(resident).count();
        let needs_our_tools = count < resident.len();
        let room = if needs_our_tools { self.max_tools - OUR_TOOLS } else { self.max_tools };
        if count <= room {
            return;
        }
        let mut movable: Vec<usize> = resident_tools(resident)
            .filter(|tool| self.constraints.pinned[*tool].is_none() && !forced.contains(tool))
            .collect();
        movable.sort_by(|&one, &other| {
            let underused_last = self.underused[one].cmp(&self.underused[other]);
            underused_last.then(self.gains[other].total_cmp(&self.gains[one]))
        });
        for tool in movable.into_iter().take(count + OUR_TOOLS - self.max_tools) {
            resident[tool] = false;
        }
    }

    /// The dollars that a set saves one conversation, against sending every tool.
    fn saving(&self, resident: &[bool]) -> f64 {
        if !resident.contains(&false) {
            return 0.0;
        }
        let gain: f64 = deferred_tools(resident).map(|tool| self.gains[tool]).sum();
        gain - self.overhead(resident)
    }

    /// What it costs to defer anything at all: the shared list of names, the loader, and the safety margin.
    fn overhead(&self, resident: &[bool]) -> f64 {
        let mut shared_name_tokens = 0.0;
        for (group, &is_common) in self.planner.catalog.groups.iter().zip(&self.common) {
            if is_common && group.members.iter().any(|&tool| !resident[tool]) {
                for &tool in &group.members {
                    shared_name_tokens += self.planner.listing_tokens(tool);
                }
            }
        }
        let margin = LASTING_MARGIN + self.early_margin();
        shared_name_tokens * self.costs.loader_token
            + LOADER_TOKENS * self.costs.resident_token
            + self.costs.hidden_call * margin
    }

    fn early_margin(&self) -> f64 {
        let conversations = f64::from(self.planner.statistics.workload(self.planner.agent).conversations);
        EARLY_MARGIN / (conversations + 1.0).sqrt()
    }

    /// Whether moving from one set to another is expected to save more than writing the new prefix costs.
    fn change_repays(&self, present: &[bool], proposed: &[bool], now: Time) -> bool {
        let Planner { statistics, agent, rates, .. } = self.planner;
        let lifetime = statistics.workload(*agent).pauses(SharedPrefix::Tools).best(rates);
        let write = rates.write(lifetime);
        let own = statistics.own_or_all(*agent);

        // A prefix that has expired must be written again anyway, so changing it is free.
        let is_cached = now.since(own.last_request) < write.lifetime.duration();
        let cost = if is_cached { self.rewritten_tokens(proposed) * (write.price - rates.read) } else { 0.0 };

        // A workload is expected to go on for about as long as it has already.
        let horizon = f64::from(own.conversations).clamp(MIN_HORIZON, MAX_HORIZON);
        (self.saving(proposed) - self.saving(present)) * horizon > cost
    }

    /// The tokens that must be written to the cache when a set comes into use.
    fn rewritten_tokens(&self, resident: &[bool]) -> f64 {
        let definitions: f64 = resident_tools(resident).map(|tool| self.planner.definition_tokens(tool)).sum();
        // A shared list stands before the resident tools, so it stays cached.
        let names = if self.common.contains(&true) { 0.0 } else { self.listed_tokens(resident) };
        definitions + self.constraints.system_tokens + names
    }

    /// The tokens that the names and orders of the deferred tools take.
    fn listed_tokens(&self, resident: &[bool]) -> f64 {
        deferred_tools(resident).map(|tool| self.planner.listing_tokens(tool)).sum()
    }
}

/// For each tool, what deferring it saves in every conversation, less what it costs in those that then use it.
fn deferral_gains(planner: &Planner, costs: &Costs, common: &[bool]) -> Vec<f64> {
    let chances = planner.history().chances();
    let mut gains = vec![0.0; planner.catalog.tools.len()];
    for (group, &is_common) in planner.catalog.groups.iter().zip(common) {
        for &tool in &group.members {
            let tokens = planner.definition_tokens(tool);
            // A common server's names are listed all together or not at all, so they count as overhead instead.
            let listing_tokens = if is_common { 0.0 } else { planner.listing_tokens(tool) };
            let cost_if_used = costs.hidden_call * SHARE_OF_A_CALL + tokens * costs.loaded_token;
            gains[tool] = (tokens - listing_tokens) * costs.resident_token - chances[tool] * cost_if_used;
        }
    }
    gains
}

fn resident_tools(resident: &[bool]) -> impl Iterator<Item = usize> {
    (0..resident.len()).filter(|&tool| resident[tool])
}

fn deferred_tools(resident: &[bool]) -> impl Iterator<Item = usize> {
    (0..resident.len()).filter(|&tool| !resident[tool])
}
