//! The counts for one stream of conversations: one agent's, or those of all agents together.
//!
//! The counts are fractions because they are all halved from time to time, which is how old traffic fades.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::exposure::UseByExposure;
use super::habits::Habits;
use super::observation::{FirstUse, Observation, Opening};
use super::reuse::{Pauses, Tails};
use crate::base::time::Time;
use crate::cache::chain::SharedPrefix;
use crate::catalog::Catalog;
use crate::wire::prompt::ListPosition;

/// The counts are halved when either of these is reached.
const FADE_AT_CONVERSATIONS: f32 = 512.0;
const FADE_AT_REQUESTS: f32 = 51_200.0;

/// A tool is forgotten once its count of offers has faded below this.
const MIN_OFFERS: f32 = 0.25;

/// A loss counts only after this many conversations, as writes are paid for at once and repaid later.
const TRIAL_CONVERSATIONS: f32 = 30.0;

/// The cost with our changes, as a share of the cost without them, that counts as a clear gain and as a clear loss.
const CLEAR_GAIN: f64 = 0.98;
const CLEAR_LOSS: f64 = 1.02;

/// The share of the direct bill that may be lost in bets on long lifetimes.
const SHARE_AT_STAKE: f64 = 0.008;

/// A new workload is taken to make at least this many requests, or it could afford no first bet.
const EXPECTED_REQUESTS: f64 = 300.0;

/// The list of names moves behind the system prompt once that was the steadier part in this share of conversations.
const STEADIER_SHARE: f32 = 0.15;

/// When tools must be forgotten, one use speaks for a tool as much as this many offers.
const OFFERS_PER_USE: f32 = 100.0;

const MAX_TOOLS: usize = 16_000;
const MAX_FOLLOWERS: usize = 16;

/// What a stream of conversations has been like.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub conversations: f32,
    pub requests: f32,
    pub last_request: Time,
    pub tools: HashMap<Arc<str>, ToolUse>,
    /// The pauses between uses of each shared prefix, indexed by [`SharedPrefix`].
    pub shared: [Pauses; SharedPrefix::ALL.len()],
    pub tails: Tails,
    pub habits: Habits,
    /// The tokens of all prompts together.
    pub context: f32,
    pub hidden_calls: f32,
    /// The tokens that the model wrote in hidden calls.
    pub hidden_output: f32,
    /// The conversations whose system prompt had been seen before, less those whose tools had.
    pub steadier_system: f32,
    /// Whether the list of names goes after the system prompt. The steadier of the two goes first, so that a change in
    /// the other does not lose it.
    pub list_last: bool,
    pub spent: Spending,
    /// Whether our changes made this workload dearer, so that its new conversations are sent as they come.
    pub left_alone: bool,
}

/// The dollars that the same requests cost with our changes, and without them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spending {
    pub optimized: f64,
    pub direct: f64,
}

/// How one tool has been used.
#[derive(Clone, Debug, Default)]
pub struct ToolUse {
    /// The conversations that had the tool.
    pub offered: f32,
    /// The conversations that called it.
    pub used: f32,
    /// Whether the plan in use keeps it resident. `None` until a plan has placed it.
    pub resident: Option<bool>,
    /// The tools that conversations went on to use after this one, the most frequent first.
    pub followers: Vec<Follower>,
    pub by_exposure: UseByExposure,
}

/// A tool that was used after another, and the number of conversations in which it was.
#[derive(Clone, Debug)]
pub struct Follower {
    pub name: Arc<str>,
    pub count: f32,
}

/// Which parts of a request had been seen before.
pub(super) struct Recurrence {
    /// Indexed by [`SharedPrefix`].
    pub prefixes: [PrefixUse; SharedPrefix::ALL.len()],
    /// What the request adds to [`Workload::steadier_system`].
    pub steadier_system: f32,
}

/// What a request shows about the reuse of one shared prefix.
#[derive(Clone, Copy)]
pub(super) enum PrefixUse {
    /// The prompt has no such prefix, or it is new only because our plan is.
    Uncounted,
    First,
    /// It was last used this long ago.
    After(Duration),
}

impl Workload {
    /// Where the list of names goes, relative to the client's system prompt.
    pub fn list_position(&self) -> ListPosition {
        if self.list_last { ListPosition::Last } else { ListPosition::First }
    }

    /// Whether our changes have clearly saved this workload money so far.
    pub fn is_ahead(&self) -> bool {
        self.spent.optimized < self.spent.direct * CLEAR_GAIN
    }

    /// The most dollars that one request may bet on a long lifetime: the savings so far, and a small share of the direct
    /// bill. However the bets turn out, the workload is then never much dearer than going direct.
    ///
    /// `request_price` stands in for the mean price of a request until one has been priced.
    pub fn allowed_stake(&self, request_price: f64) -> f64 {
        let Spending { optimized, direct } = self.spent;
        let mean_price = if direct > 0.0 { direct / f64::from(self.requests) } else { request_price };
        let expected_bill = direct.max(mean_price * EXPECTED_REQUESTS);
        (direct - optimized + expected_bill * SHARE_AT_STAKE).max(0.0)
    }

    /// The pauses between uses of a shared prefix.
    pub fn pauses(&self, prefix: SharedPrefix) -> &Pauses {
        &self.shared[prefix as usize]
    }

    /// The counts with which an agent starts, once its first conversation has been counted among these.
    pub(super) fn for_new_agent(&self) -> Self {
        Self { list_last: self.list_last, habits: self.habits.as_a_hint(), ..Self::default() }
    }

    pub(super) fn apply(&mut self, seen: &Observation, recurrence: &Recurrence) {
        if let Some(opening) = &seen.opening {
            self.count_conversation(&opening.catalog);
            self.judge_list_position(recurrence.steadier_system);
            self.judge_spending();
        }
        for name in &seen.added {
            self.count_offer(name);
        }
        for first_use in &seen.uses {
            self.count_use(first_use);
        }
        for (pauses, prefix_use) in self.shared.iter_mut().zip(recurrence.prefixes) {
            match prefix_use {
                PrefixUse::Uncounted => {}
                PrefixUse::First => pauses.add(None),
                PrefixUse::After(pause) => pauses.add(Some(pause)),
            }
        }
        self.count_request(seen);
    }

    /// Notes which tools a new conversation's layout keeps resident, so that the next one can keep to it.
    pub(super) fn remember_plan(&mut self, seen: &Observation) {
        let Some(Opening { catalog, layout: Some(layout), .. }) = &seen.opening else { return };
        for tool in catalog.deferrable() {
            if let Some(history) = self.tools.get_mut(&catalog.tools[tool].name) {
                history.resident = Some(layout.learned[tool]);
            }
        }
    }

    /// Counts a request towards the comparison of each tool's use in sight and deferred.
    pub(super) fn compare_exposures(&mut self, seen: &Observation) {
        if let Some(Opening { catalog, exposures, .. }) = &seen.opening {
            for (tool, exposure) in catalog.tools.iter().zip(exposures) {
                if let Some(exposure) = exposure
                    && let Some(history) = self.tools.get_mut(&tool.name)
                {
                    // The new conversation has had no time to call the tool, so it is counted after the judgement.
                    history.by_exposure.judge(catalog.tools.len());
                    history.by_exposure.count_offer(*exposure);
                }
            }
        }
        for first_use in &seen.uses {
            if let Some(exposure) = first_use.exposure
                && let Some(history) = self.tools.get_mut(&first_use.tool)
            {
                history.by_exposure.count_use(exposure);
            }
        }
    }

    /// Whether [`Self::forget_old_counts`] would halve the counts.
    pub(super) fn is_due_to_fade(&self) -> bool {
        self.conversations >= FADE_AT_CONVERSATIONS || self.requests >= FADE_AT_REQUESTS
    }

    /// Keeps the counts recent, and their memory bounded.
    pub(super) fn forget_old_counts(&mut self) {
        keep_best(&mut self.tools, MAX_TOOLS, |tool| f64::from(tool.offered + tool.used * OFFERS_PER_USE));
        if self.is_due_to_fade() {
            self.halve();
        }
    }

    fn count_conversation(&mut self, catalog: &Catalog) {
        self.conversations += 1.0;
        for tool in catalog.deferrable() {
            self.count_offer(&catalog.tools[tool].name);
        }
    }

    fn count_offer(&mut self, name: &Arc<str>) {
        self.tools.entry(name.clone()).or_default().offered += 1.0;
    }

    fn count_use(&mut self, first_use: &FirstUse) {
        if let Some(tool) = self.tools.get_mut(&first_use.tool) {
            tool.used = (tool.used + 1.0).min(tool.offered);
        }
        for name in &first_use.after {
            if let Some(earlier) = self.tools.get_mut(name) {
                earlier.count_follower(&first_use.tool);
            }
        }
    }

    fn count_request(&mut self, seen: &Observation) {
        self.requests += 1.0;
        // Requests end out of order, but not by hours. A date that far ahead came from a clock that was wrong.
        let is_from_wrong_clock = self.last_request.since(seen.at) > std::time::Duration::from_secs(3600);
        self.last_request = if is_from_wrong_clock { seen.at } else { self.last_request.max(seen.at) };
        self.tails.add(seen.tail);
        self.habits.add(seen.habits);
        self.context += seen.context as f32;
        let (hidden_calls, hidden_output) = seen.hidden;
        self.hidden_calls += hidden_calls as f32;
        self.hidden_output += hidden_output as f32;
        if let Some((optimized, direct)) = seen.spent {
            self.spent.optimized += optimized;
            self.spent.direct += direct;
        }
    }

    /// Moving the list rewrites the prefix, so it takes more evidence to move it than to leave it.
    fn judge_list_position(&mut self, vote: f32) {
        self.steadier_system += vote;
        let threshold = if self.list_last { 0.0 } else { 1.0 + STEADIER_SHARE * self.conversations };
        self.list_last = self.steadier_system > threshold;
    }

    /// A workload is left alone after a clear loss, and taken up again only once our changes show a clear gain.
    fn judge_spending(&mut self) {
        let limit = if self.left_alone { CLEAR_GAIN } else { CLEAR_LOSS };
        self.left_alone = self.conversations >= TRIAL_CONVERSATIONS && self.spent.optimized > self.spent.direct * limit;
    }

    fn halve(&mut self) {
        self.conversations /= 2.0;
        self.requests /= 2.0;
        self.context /= 2.0;
        self.hidden_calls /= 2.0;
        self.hidden_output /= 2.0;
        self.steadier_system /= 2.0;
        self.spent.optimized /= 2.0;
        self.spent.direct /= 2.0;
        for pauses in &mut self.shared {
            pauses.halve();
        }
        self.tails.halve();
        self.habits.halve();
        for tool in self.tools.values_mut() {
            tool.halve();
        }
        self.tools.retain(|_, tool| tool.offered >= MIN_OFFERS);
    }
}

impl ToolUse {
    fn count_follower(&mut self, name: &Arc<str>) {
        match self.followers.iter_mut().find(|follower| follower.name == *name) {
            Some(follower) => follower.count += 1.0,
            None => {
                self.followers.truncate(MAX_FOLLOWERS - 1);
                self.followers.push(Follower { name: name.clone(), count: 1.0 });
            }
        }
        self.followers.sort_by(|one, other| other.count.total_cmp(&one.count));
    }

    fn halve(&mut self) {
        self.offered /= 2.0;
        self.used /= 2.0;
        for follower in &mut self.followers {
            follower.count /= 2.0;
        }
    }
}

/// Once a map has more than `limit` entries, drops those of least worth until it is three quarters full. Dropping many
/// at once keeps this work off most requests.
pub(super) fn keep_best<K, V>(map: &mut HashMap<K, V>, limit: usize, worth: impl Fn(&V) -> f64) {
    if map.len() <= limit {
        return;
    }
    let mut surplus = map.len() - limit * 3 / 4;
    let mut worths: Vec<f64> = map.values().map(&worth).collect();
    let (_, &mut cutoff, _) = worths.select_nth_unstable_by(surplus, f64::total_cmp);
    // Many entries may be worth exactly the cutoff, so the ones that go are counted.
    map.retain(|_, value| {
        if surplus == 0 || worth(value) > cutoff {
            return true;
        }
        surplus -= 1;
        false
    });
}
