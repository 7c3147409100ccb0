//! What a summary keeps of each agent's holdout and optimised conversations.
//!
//! Whole conversations are assigned to an arm, so an interval must come from how conversations differ, and not from how
//! requests do. But a conversation spans summaries and replicas, and there are too many to keep. So its id puts it in
//! one of a few groups. The groups' sums merge, and they are as independent of each other as conversations are.

use std::collections::BTreeMap;

use crate::ledger::report::entry::{RequestRecord, ShortId};
use crate::ledger::report::source::fill_name;
use crate::ledger::report::sum_table::{SumLine, SumTable};
use crate::ledger::report::totals::summed;
use crate::ledger::row::{Decision, Treatment};

/// Stored summaries hold the groups' numbers, so this must not change.
const GROUPS: u64 = 64;

/// How many tools an arm keeps count of.
const MOST_TOOLS: usize = 500;

/// Experiments by tenant and agent.
pub type ExperimentTable = SumTable<ShortId, Experiment>;

/// One agent's two arms, on whatever models.
#[derive(Clone, Debug, Default)]
pub struct Experiment {
    pub tenant: String,
    pub agent: ShortId,
    pub agent_name: String,
    pub optimized: Arm,
    pub holdout: Arm,
}

/// The conversations that had one treatment.
#[derive(Clone, Debug, Default)]
pub struct Arm {
    /// The groups that have any request, by their numbers.
    pub groups: BTreeMap<u8, GroupSums>,
    /// By the tool's name.
    pub tools: SumTable<String, ToolCounts>,
}

summed! {
    /// The turns of one group of conversations. A turn is a request that a model took on.
    GroupSums {
        conversations: u64,
        turns: u64,
        dollars: f64,
        /// Turns whose cost is unknown, for want of a price or of usage.
        uncosted: u64,
        duration_micros: u64,
        first_token_micros: u64,
        /// Turns of which the time to the first token is known.
        first_tokens: u64,
        tool_calls: u64,
        tool_errors: u64,
    }
}

summed! {
    /// One arm's use of one tool.
    ToolCounts {
        calls: u64,
        /// Conversations that called it at least once.
        conversations: u64,
    }
}

impl ExperimentTable {
    /// Counts a request that a model took on, if it belongs to an arm.
    pub(in crate::ledger::report) fn count(&mut self, request: &RequestRecord) {
        if !matches!(request.treatment, Treatment::Optimized | Treatment::Holdout) {
            return;
        }
        let experiment = self.0.entry(ShortId::of(request.tenant).and(request.agent)).or_insert_with(|| Experiment {
            tenant: request.tenant.to_owned(),
            agent: request.agent,
            agent_name: request.agent_name.to_owned(),
            ..Experiment::default()
        });
        fill_name(&mut experiment.agent_name, request.agent_name);
        let is_held_out = request.treatment == Treatment::Holdout;
        let arm = if is_held_out { &mut experiment.holdout } else { &mut experiment.optimized };
        arm.count(request);
    }
}

impl Experiment {
    /// Keeps each arm's most used tools.
    pub(in crate::ledger::report) fn trim_tools(&mut self) {
        self.optimized.tools.trim(MOST_TOOLS);
        self.holdout.tools.trim(MOST_TOOLS);
    }
}

impl Arm {
    /// The sums of all its groups.
    pub fn total(&self) -> GroupSums {
        let mut total = GroupSums::default();
        for sums in self.groups.values() {
            total += *sums;
        }
        total
    }

    fn count(&mut self, request: &RequestRecord) {
        *self.groups.entry((request.conversation.0 % GROUPS) as u8).or_default() += GroupSums {
            conversations: request.opens.into(),
            turns: 1,
            dollars: request.dollars.unwrap_or_default(),
            uncosted: request.dollars.is_none().into(),
            duration_micros: request.duration_micros,
            first_token_micros: request.first_token_micros.unwrap_or_default(),
            first_tokens: request.first_token_micros.is_some().into(),
            tool_calls: request.calls.len() as u64,
            tool_errors: request.tool_errors.into(),
        };
        // The name of a tool that was not offered is the model's invention.
        for call in request.calls.iter().filter(|call| call.decision != Decision::Unknown) {
            self.tools.add(call.tool.to_owned(), ToolCounts { calls: 1, conversations: call.first_use.into() });
        }
    }

    fn merge(&mut self, other: Self) {
        for (group, sums) in other.groups {
            *self.groups.entry(group).or_default() += sums;
        }
        self.tools.merge(other.tools);
    }
}

impl SumLine for Experiment {
    fn merge(&mut self, other: Self) {
        fill_name(&mut self.agent_name, &other.agent_name);
        self.optimized.merge(other.optimized);
        self.holdout.merge(other.holdout);
    }

    /// It goes by turns, but any agent with a name outweighs all that were guessed, and within each of those kinds any
    /// agent with a holdout outweighs all that have none.
    fn weight(&self) -> f64 {
        const MORE_THAN_ANY_TURNS: f64 = 1e12;
        let mut weight = self.optimized.groups.values().map(|sums| sums.turns).sum::<u64>() as f64;
        if !self.holdout.groups.is_empty() {
            weight += MORE_THAN_ANY_TURNS + self.holdout.groups.values().map(|sums| sums.turns).sum::<u64>() as f64;
        }
        if !self.agent_name.is_empty() {
            weight += 2.0 * MORE_THAN_ANY_TURNS;
        }
        weight
    }
}

impl SumLine for ToolCounts {
    fn merge(&mut self, other: Self) {
        *self += other;
    }

    fn weight(&self) -> f64 {
        self.calls as f64
    }
}
