//! Tells unnamed agents apart by their system prompts.
//!
//! Two prompts that begin alike and then differ may be two agents with a shared preamble, or one agent with notes about
//! each user. Only traffic shows which: agents are few and come back, while notes are many and mostly do not.

use std::time::Duration;

use foldhash::HashMap;

use super::workload::keep_best;
use crate::base::digest::Digest;
use crate::base::time::Time;

/// Once a beginning has gone on in this many ways that never came back, a new way is not taken for a new agent.
const MAX_ONE_OFFS: usize = 3;
/// A beginning that goes on in more ways than this is one agent's, even if they come back.
const MAX_BRANCHES: usize = 16;
/// Older branches do not count, since they are usually earlier versions of a prompt.
const COUNTS_FOR: Duration = Duration::from_hours(24);
const MAX_REMEMBERED: usize = 256;

/// The beginnings of recent system prompts, by their hashes.
#[derive(Clone, Debug, Default)]
pub struct PromptTree(pub HashMap<Digest, Branch>);

/// One way in which a shorter beginning went on.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    pub parent: Digest,
    pub has_come_back: bool,
    pub last_seen: Time,
}

impl PromptTree {
    /// The agent's id, given ever longer beginnings of its prompt. It is the longest that is no user's own.
    pub fn agent(&self, beginnings: &[Digest], now: Time) -> Digest {
        for pair in beginnings.windows(2) {
            let (parent, child) = (pair[0], pair[1]);
            let is_sibling = |branch: &&Branch| branch.parent == parent && now.since(branch.last_seen) < COUNTS_FOR;
            let branches: Vec<&Branch> = self.0.values().filter(is_sibling).collect();
            let one_offs = branches.iter().filter(|branch| !branch.has_come_back).count();
            if branches.len() > MAX_BRANCHES || (one_offs >= MAX_ONE_OFFS && !self.0.contains_key(&child)) {
                return parent;
            }
        }
        beginnings.last().copied().unwrap_or_default()
    }

    /// Notes a new conversation's prompt.
    pub fn add(&mut self, beginnings: &[Digest], at: Time) {
        for pair in beginnings.windows(2) {
            let has_come_back = self.0.contains_key(&pair[1]);
            self.0.insert(pair[1], Branch { parent: pair[0], has_come_back, last_seen: at });
        }
        keep_best(&mut self.0, MAX_REMEMBERED, |branch| branch.last_seen.0 as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The agent of each prompt in turn. Each letter of a prompt stands for a stretch of its text.
    fn agents(prompts: &[&str]) -> Vec<Digest> {
        let mut tree = PromptTree::default();
        let mut agents = Vec::new();
        for prompt in prompts {
            let beginnings: Vec<Digest> = (1..=prompt.len()).map(|length| Digest::of(&prompt[..length])).collect();
            agents.push(tree.agent(&beginnings, Time(0)));
            tree.add(&beginnings, Time(0));
        }
        agents
    }

    #[test]
    fn agents_with_one_preamble_are_apart_once_they_come_back() {
        let prompts = ["pa", "pb", "pc", "pd", "pe", "pf"];
        assert_eq!(agents(&prompts.repeat(2))[6..], prompts.map(Digest::of));
    }

    #[test]
    fn notes_about_each_user_do_not_hide_the_agent_after_the_preamble() {
        let found = agents(&["pa1", "pb2", "pa3", "pb4", "pa5", "pb6", "pa7", "pb8"]);
        assert_eq!(found[6..], [Digest::of("pa"), Digest::of("pb")]);
    }
}
