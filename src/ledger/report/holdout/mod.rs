//! Compares each agent's optimised conversations with those that were held out, and sent as they came.

pub mod interval;
pub mod sample;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use self::interval::{Estimate, Proportion, Ratio};
use self::sample::{Arm, Experiment, ExperimentTable, GroupSums};
use super::entry::ShortId;

/// With fewer conversations in either arm, the intervals are too unsure of themselves to give a verdict.
pub const ENOUGH_CONVERSATIONS: u64 = 30;

/// Sums of dollars differ by this much through rounding alone.
const ROUNDING: f64 = 1e-12;

/// The comparison of one agent's arms. A measure is `None` where an arm has nothing to measure.
#[derive(Debug, Serialize)]
pub struct HoldoutLine {
    pub tenant: String,
    pub agent: ShortId,
    pub agent_name: String,
    /// How many began in the report's range.
    pub conversations: ByArm,
    pub enough_data: bool,
    /// Turns whose cost is unknown. They add nothing to `dollars`.
    pub turns_without_cost: ByArm,
    /// This and the next three are for each conversation.
    pub dollars: Option<Comparison>,
    pub turns: Option<Comparison>,
    pub tool_calls: Option<Comparison>,
    pub tool_errors: Option<Comparison>,
    /// This and the next are for each turn, hidden calls included.
    pub latency_seconds: Option<Comparison>,
    pub first_token_seconds: Option<Comparison>,
    /// Those with a clear difference come first, and then the most used.
    pub tools: Vec<ToolComparison>,
}

/// A count in each arm.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ByArm {
    pub optimized: u64,
    pub holdout: u64,
}

/// One measure in both arms.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Comparison {
    pub optimized: Estimate,
    pub holdout: Estimate,
    /// The optimised arm's value less the holdout's.
    pub difference: Estimate,
    pub verdict: Verdict,
}

/// What the interval of a difference says about the optimised arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Lower,
    Higher,
    NoClearDifference,
    TooLittleData,
}

/// The share of conversations that called a tool.
#[derive(Debug, Serialize)]
pub struct ToolComparison {
    pub name: String,
    pub calls: ByArm,
    #[serde(flatten)]
    pub share: Comparison,
}

/// A line for each agent that has a holdout.
pub(super) fn lines(experiments: ExperimentTable) -> Vec<HoldoutLine> {
    let experiments = experiments.heaviest(usize::MAX).into_iter().map(|(_, experiment)| experiment);
    experiments.filter(|experiment| !experiment.holdout.groups.is_empty()).map(HoldoutLine::of).collect()
}

impl HoldoutLine {
    fn of(experiment: Experiment) -> Self {
        let (optimized, holdout) = (experiment.optimized.total(), experiment.holdout.total());
        let conversations = ByArm { optimized: optimized.conversations, holdout: holdout.conversations };
        let compare =
            |parts: &dyn Fn(&GroupSums) -> (f64, u64)| Comparison::of_ratios(&experiment, conversations, parts);
        let seconds = |micros: u64| micros as f64 / 1e6;
        let has_costs = optimized.uncosted < optimized.turns && holdout.uncosted < holdout.turns;
        Self {
            conversations,
            enough_data: conversations.are_enough(),
            turns_without_cost: ByArm { optimized: optimized.uncosted, holdout: holdout.uncosted },
            dollars: if has_costs { compare(&|sums| (sums.dollars, sums.conversations)) } else { None },
            turns: compare(&|sums| (sums.turns as f64, sums.conversations)),
            tool_calls: compare(&|sums| (sums.tool_calls as f64, sums.conversations)),
            tool_errors: compare(&|sums| (sums.tool_errors as f64, sums.conversations)),
            latency_seconds: compare(&|sums| (seconds(sums.duration_micros), sums.turns)),
            first_token_seconds: compare(&|sums| (seconds(sums.first_token_micros), sums.first_tokens)),
            tools: compare_tools(&experiment, conversations),
            tenant: experiment.tenant,
            agent: experiment.agent,
            agent_name: experiment.agent_name,
        }
    }
}

fn compare_tools(experiment: &Experiment, conversations: ByArm) -> Vec<ToolComparison> {
    let names: BTreeSet<_> = experiment.optimized.tools.0.keys().chain(experiment.holdout.tools.0.keys()).collect();
    let mut tools = Vec::new();
    for name in names {
        let counts_in = |arm: &Arm| arm.tools.0.get(name).copied().unwrap_or_default();
        let (optimized, holdout) = (counts_in(&experiment.optimized), counts_in(&experiment.holdout));
        let users = ByArm { optimized: optimized.conversations, holdout: holdout.conversations };
        if let Some(share) = Comparison::of_shares(users, conversations) {
            let calls = ByArm { optimized: optimized.calls, holdout: holdout.calls };
            tools.push(ToolComparison { name: name.clone(), calls, share });
        }
    }
    tools.sort_by_key(|tool| Reverse((tool.share.verdict.is_clear(), tool.calls.optimized + tool.calls.holdout)));
    tools
}

impl ByArm {
    fn are_enough(self) -> bool {
        self.optimized.min(self.holdout) >= ENOUGH_CONVERSATIONS
    }
}

impl Comparison {
    /// `parts` picks from a group what is measured, and the count by which that is divided.
    fn of_ratios(
        experiment: &Experiment,
        conversations: ByArm,
        parts: &dyn Fn(&GroupSums) -> (f64, u64),
    ) -> Option<Self> {
        let ratio_in = |arm: &Arm| {
            let groups: Vec<_> = arm.groups.values().map(parts).map(|(sum, count)| (sum, count as f64)).collect();
            Ratio::of(&groups)
        };
        let (optimized, holdout) = (ratio_in(&experiment.optimized)?, ratio_in(&experiment.holdout)?);
        Some(Self::judged(optimized.estimate(), holdout.estimate(), optimized.less(holdout), conversations))
    }

    fn of_shares(users: ByArm, conversations: ByArm) -> Option<Self> {
        let optimized = Proportion::of(users.optimized, conversations.optimized)?;
        let holdout = Proportion::of(users.holdout, conversations.holdout)?;
        Some(Self::judged(optimized.estimate(), holdout.estimate(), optimized.less(holdout), conversations))
    }

    fn judged(optimized: Estimate, holdout: Estimate, difference: Estimate, conversations: ByArm) -> Self {
        let verdict = if conversations.are_enough() { Verdict::of(difference) } else { Verdict::TooLittleData };
        Self { optimized, holdout, difference, verdict }
    }
}

impl Verdict {
    fn of(difference: Estimate) -> Self {
        match (difference.low, difference.high) {
            (Some(low), _) if low > ROUNDING => Self::Higher,
            (_, Some(high)) if high < -ROUNDING => Self::Lower,
            (Some(_), Some(_)) => Self::NoClearDifference,
            _ => Self::TooLittleData,
        }
    }

    /// Whether the arms differ by more than chance explains.
    pub fn is_clear(self) -> bool {
        matches!(self, Self::Lower | Self::Higher)
    }
}
