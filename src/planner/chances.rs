//! Estimates the chance that a conversation uses a tool.
//!
//! Most tools have been used too rarely to be judged alone. So the estimate is made in three steps, each of which is
//! the prior for the next: all tools of the same server, then this tool among all agents, then this tool for this
//! agent.

use super::statistics::Statistics;
use super::workload::{ToolUse, Workload};
use crate::base::digest::Digest;
use crate::catalog::{Catalog, Group};

/// With no evidence, a conversation is taken to use this many tools, but no one tool with more than the chance below.
const USUAL_TOOLS_USED: f64 = 3.0;
const HIGHEST_PRIOR: f64 = 0.3;

/// The weight of a server's rate in the estimate for one of its tools, in imaginary uses.
const SERVER_WEIGHT: f64 = 0.7;

/// The weight of all agents' rate in the estimate for one agent, in imaginary conversations.
const ALL_AGENTS_WEIGHT: f64 = 10.0;

/// A tool counts as one agent's alone until others have offered it in more than this many conversations. The margin
/// covers the agent's own first conversation, which is counted only for all agents.
const OFFERS_BY_OTHERS: f64 = 2.0;

/// How the tools of a catalog have been used, by one agent and by all.
pub(super) struct UseHistory<'a> {
    catalog: &'a Catalog,
    own: Option<&'a Workload>,
    all: &'a Workload,
}

impl<'a> UseHistory<'a> {
    pub fn new(statistics: &'a Statistics, agent: Digest, catalog: &'a Catalog) -> Self {
        Self { catalog, own: statistics.agent(agent), all: &statistics.all }
    }

    pub fn by_this_agent(&self, tool: usize) -> Option<&'a ToolUse> {
        self.own?.tools.get(&self.catalog.tools[tool].name)
    }

    pub fn by_all_agents(&self, tool: usize) -> Option<&'a ToolUse> {
        self.all.tools.get(&self.catalog.tools[tool].name)
    }

    /// Whether the plan in use keeps a tool resident. Returns `None` for a tool that no plan has placed yet.
    pub fn is_resident(&self, tool: usize) -> Option<bool> {
        let own_choice = self.by_this_agent(tool).and_then(|history| history.resident);
        own_choice.or_else(|| self.by_all_agents(tool)?.resident)
    }

    /// Whether a tool is used clearly less when it is deferred.
    pub fn is_underused(&self, tool: usize) -> bool {
        let history = self.by_this_agent(tool).or_else(|| self.by_all_agents(tool));
        history.is_some_and(|history| history.by_exposure.is_underused)
    }

    /// The chance for each tool of the catalog. It is zero for a tool that cannot be deferred.
    pub fn chances(&self) -> Vec<f64> {
        let mut chances = vec![0.0; self.catalog.tools.len()];
        for group in &self.catalog.groups {
            for (&tool, chance) in group.members.iter().zip(self.group_chances(group)) {
                chances[tool] = chance;
            }
        }
        chances
    }

    /// The chance for each member of a group, in the group's order.
    pub fn group_chances(&self, group: &Group) -> Vec<f64> {
        let counts: Vec<Counts> = group.members.iter().map(|&tool| Counts::of(self.by_all_agents(tool))).collect();
        let server_rate = self.server_rate(group, &counts);
        let members = group.members.iter().zip(counts);
        members.map(|(&tool, all)| tool_chance(Counts::of(self.by_this_agent(tool)), all, server_rate)).collect()
    }

    /// The chance for an average tool of a server.
    fn server_rate(&self, group: &Group, members: &[Counts]) -> f64 {
        // Tools that name no server are usually the agent's own and there to be used, so they compete only with each
        // other for the few uses that we assume.
        let rivals = if group.prefix.is_empty() { group.members.len() } else { self.catalog.tools.len() };
        let prior = (USUAL_TOOLS_USED / rivals as f64).min(HIGHEST_PRIOR);
        let used: f64 = members.iter().map(|counts| counts.used).sum();
        let offered: f64 = members.iter().map(|counts| counts.offered).sum();
        (used + 1.0) / (offered + 1.0 / prior)
    }
}

/// The conversations that were offered a tool, and those that used it.
#[derive(Clone, Copy, Default)]
struct Counts {
    used: f64,
    offered: f64,
}

impl Counts {
    fn of(history: Option<&ToolUse>) -> Self {
        match history {
            Some(history) => Self { used: history.used.into(), offered: history.offered.into() },
            None => Self::default(),
        }
    }
}

fn tool_chance(own: Counts, all: Counts, server_rate: f64) -> f64 {
    let among_all = (all.used + SERVER_WEIGHT) / (all.offered + SERVER_WEIGHT / server_rate);
    if own.offered + OFFERS_BY_OTHERS >= all.offered {
        // Only this agent has the tool, so a further step would count the same conversations twice.
        return among_all;
    }
    (own.used + among_all * ALL_AGENTS_WEIGHT) / (own.offered + ALL_AGENTS_WEIGHT)
}
