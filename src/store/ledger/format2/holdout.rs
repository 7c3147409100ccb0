//! What a stored summary says about each agent's holdout and optimised conversations.

use serde::{Deserialize, Serialize};

use crate::ledger::report::entry::ShortId;
use crate::ledger::report::holdout::sample::{Arm, Experiment, GroupSums, ToolCounts};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredExperiment<'a> {
    tenant: &'a str,
    agent: u64,
    agent_name: &'a str,
    #[serde(borrow)]
    optimized: StoredArm<'a>,
    #[serde(borrow)]
    holdout: StoredArm<'a>,
}

#[derive(Serialize, Deserialize)]
struct StoredArm<'a> {
    groups: Vec<(u8, StoredGroupSums)>,
    #[serde(borrow)]
    tools: Vec<StoredToolCounts<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StoredGroupSums {
    conversations: u64,
    turns: u64,
    dollars: f64,
    uncosted: u64,
    duration_micros: u64,
    first_token_micros: u64,
    first_tokens: u64,
    tool_calls: u64,
    tool_errors: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredToolCounts<'a> {
    name: &'a str,
    calls: u64,
    conversations: u64,
}

impl<'a> From<&'a Experiment> for StoredExperiment<'a> {
    fn from(experiment: &'a Experiment) -> Self {
        Self {
            tenant: &experiment.tenant,
            agent: experiment.agent.0,
            agent_name: &experiment.agent_name,
            optimized: StoredArm::from(&experiment.optimized),
            holdout: StoredArm::from(&experiment.holdout),
        }
    }
}

impl From<StoredExperiment<'_>> for Experiment {
    fn from(stored: StoredExperiment<'_>) -> Self {
        Self {
            tenant: stored.tenant.to_owned(),
            agent: ShortId(stored.agent),
            agent_name: stored.agent_name.to_owned(),
            optimized: stored.optimized.into(),
            holdout: stored.holdout.into(),
        }
    }
}

impl<'a> From<&'a Arm> for StoredArm<'a> {
    fn from(arm: &'a Arm) -> Self {
        let mut tools = Vec::with_capacity(arm.tools.0.len());
        for (name, counts) in &arm.tools.0 {
            tools.push(StoredToolCounts { name, calls: counts.calls, conversations: counts.conversations });
        }
        Self { groups: arm.groups.iter().map(|(group, sums)| (*group, sums.into())).collect(), tools }
    }
}

impl From<StoredArm<'_>> for Arm {
    fn from(stored: StoredArm<'_>) -> Self {
        let groups = stored.groups.into_iter().map(|(group, sums)| (group, sums.into())).collect();
        let mut arm = Self { groups, ..Self::default() };
        for StoredToolCounts { name, calls, conversations } in stored.tools {
            arm.tools.0.insert(name.to_owned(), ToolCounts { calls, conversations });
        }
        arm
    }
}

impl From<&GroupSums> for StoredGroupSums {
    fn from(sums: &GroupSums) -> Self {
        Self {
            conversations: sums.conversations,
            turns: sums.turns,
            dollars: sums.dollars,
            uncosted: sums.uncosted,
            duration_micros: sums.duration_micros,
            first_token_micros: sums.first_token_micros,
            first_tokens: sums.first_tokens,
            tool_calls: sums.tool_calls,
            tool_errors: sums.tool_errors,
        }
    }
}

impl From<StoredGroupSums> for GroupSums {
    fn from(stored: StoredGroupSums) -> Self {
        Self {
            conversations: stored.conversations,
            turns: stored.turns,
            dollars: stored.dollars,
            uncosted: stored.uncosted,
            duration_micros: stored.duration_micros,
            first_token_micros: stored.first_token_micros,
            first_tokens: stored.first_tokens,
            tool_calls: stored.tool_calls,
            tool_errors: stored.tool_errors,
        }
    }
}
