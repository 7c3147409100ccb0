//! What a tenant's traffic to one model has taught us. It holds only tools' names, hashes and counts.
//!
//! The statistics change only by applying observations, so replicas can merge theirs by applying them to the stored
//! copy.

use std::time::Duration;

use foldhash::HashMap;

use super::likely::Odds;
use super::observation::Observation;
use super::prompt_tree::PromptTree;
use super::workload::{PrefixUse, Recurrence, Workload, keep_best};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::SharedPrefix;
use crate::cache::estimator::Calibration;
use crate::catalog::{Catalog, Group};

/// An agent is planned for by its own counts once it has had this many conversations.
const MIN_OWN_CONVERSATIONS: f32 = 8.0;

/// A server becomes common when the first share of conversations have it, and stays so down to the second. The gap
/// keeps it from going back and forth, as each change rewrites the prefix that all agents share.
const BECOMES_COMMON_ABOVE: f32 = 0.9;
const STAYS_COMMON_ABOVE: f32 = 0.7;
const MIN_CONVERSATIONS_TO_BECOME_COMMON: f32 = 16.0;

const MAX_AGENTS: usize = 24;
const MAX_SIGHTINGS: usize = 512;
const MAX_SERVERS: usize = 512;

/// The counts for one tenant and model.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    /// All agents together. This stands in for an agent that is new.
    pub all: Workload,
    /// The agents that have counts of their own, the most recently seen first.
    pub agents: Vec<AgentWorkload>,
    /// When each shared prefix, system prompt, set of tools and agent was last seen.
    pub sightings: HashMap<Digest, Time>,
    /// The servers whose tools were offered, by [`Group::id`].
    pub servers: HashMap<Digest, ServerUse>,
    pub prompts: PromptTree,
    pub odds: Odds,
    pub calibration: Calibration,
}

/// One agent's own counts.
#[derive(Clone, Debug)]
pub struct AgentWorkload {
    pub agent: Digest,
    pub workload: Workload,
}

/// How widely one server's tools are offered.
#[derive(Clone, Copy, Debug, Default)]
pub struct ServerUse {
    /// The conversations that had this server.
    pub offered: f32,
    /// Whether nearly every conversation has it, so that its names can stand in a prefix that all agents share.
    pub common: bool,
}

impl Statistics {
    /// The agent's own counts, however few they are.
    pub fn agent(&self, agent: Digest) -> Option<&Workload> {
        self.agents.iter().find(|own| own.agent == agent).map(|own| &own.workload)
    }

    /// The counts to estimate from: the agent's own once there are enough of them, and until then those of all agents.
    pub fn workload(&self, agent: Digest) -> &Workload {
        match self.agent(agent) {
            Some(own) if own.conversations >= MIN_OWN_CONVERSATIONS => own,
            _ => &self.all,
        }
    }

    /// The workload that remembers the agent's plan and its habits. Unlike an estimate, those need little evidence.
    pub fn own_or_all(&self, agent: Digest) -> &Workload {
        self.agent(agent).unwrap_or(&self.all)
    }

    /// Whether nearly every conversation has this server.
    pub fn is_common(&self, group: &Group) -> bool {
        match self.servers.get(&group.id) {
            Some(server) => server.common,
            // In the very first conversation, a named server is taken to be everyone's, and tools that name no server
            // to be the agent's own.
            None => self.servers.is_empty() && !group.prefix.is_empty(),
        }
    }

    /// About how many bytes of memory the statistics take.
    pub fn size(&self) -> usize {
        const BYTES_PER_TOOL: usize = 100;
        const FIXED_BYTES: usize = 3000;
        // Everything is counted in tools: an agent takes as much as eight, and any other entry a third of one.
        let agents: usize = self.agents.iter().map(|own| own.workload.tools.len() + 8).sum();
        let tools =
            agents + self.all.tools.len() + (self.sightings.len() + self.servers.len() + self.prompts.0.len()) / 3;
        tools * BYTES_PER_TOOL + FIXED_BYTES
    }

    /// Learns from one request.
    pub fn apply(&mut self, seen: &Observation) {
        let recurrence = Recurrence { prefixes: self.note_prefixes(seen), steadier_system: self.note_opening(seen) };

        let own = self.take_own_workload(seen);
        self.all.apply(seen, &recurrence);
        match own {
            Some(mut own) => {
                own.apply(seen, &recurrence);
                own.remember_plan(seen);
                own.compare_exposures(seen);
                own.forget_old_counts();
                self.agents.insert(0, AgentWorkload { agent: seen.agent, workload: own });
                self.agents.truncate(MAX_AGENTS);
            }
            None => {
                self.all.remember_plan(seen);
                // Agents with counts of their own are left out here. One that needs a tool and so has it resident,
                // beside one that does neither, would look like a loss through deferral.
                self.all.compare_exposures(seen);
            }
        }
        self.odds.apply(seen);
        if let Some(opening) = &seen.opening {
            self.count_servers(&opening.catalog);
            self.prompts.add(&opening.prompt_beginnings, seen.at);
        }

        // The odds and the servers are counted over all agents, so they fade when those counts do.
        let fades = self.all.is_due_to_fade();
        self.all.forget_old_counts();
        if fades {
            self.odds.halve();
        }
        if seen.opening.is_some() {
            if fades {
                self.halve_servers();
            }
            self.judge_servers();
        }

        if let Some(sample) = seen.sample {
            self.calibration.add(sample);
        }
        keep_best(&mut self.sightings, MAX_SIGHTINGS, |last_seen| last_seen.0 as f64);
    }

    /// Notes that something was seen, and returns the time since it was last seen.
    fn note_sighting(&mut self, key: Digest, at: Time) -> Option<Duration> {
        let last_seen = self.sightings.insert(key, at)?;
        Some(at.since(last_seen))
    }

    fn note_prefixes(&mut self, seen: &Observation) -> [PrefixUse; SharedPrefix::ALL.len()] {
        let mut uses = [PrefixUse::Uncounted; SharedPrefix::ALL.len()];
        for (index, key) in seen.shared.iter().enumerate() {
            let Some(key) = *key else { continue };
            // Two prefixes that end at the same place have one key. Noting it twice would show a pause of zero.
            if let Some(same) = seen.shared[..index].iter().position(|earlier| *earlier == Some(key)) {
                uses[index] = uses[same];
                continue;
            }
            uses[index] = match self.note_sighting(key, seen.at) {
                Some(pause) => PrefixUse::After(pause),
                // A write that our own new plan caused says nothing of how the workload reuses its prefixes.
                None if seen.changed_plan() => PrefixUse::Uncounted,
                None => PrefixUse::First,
            };
        }
        uses
    }

    /// Notes a new conversation's system prompt and tools, and returns its vote for [`Workload::steadier_system`].
    fn note_opening(&mut self, seen: &Observation) -> f32 {
        let Some(opening) = &seen.opening else { return 0.0 };
        let knew_system = self.note_sighting(opening.system, seen.at).is_some();
        let knew_tools = self.note_sighting(opening.catalog.id, seen.at).is_some();
        match (knew_system, knew_tools) {
            (true, false) => 1.0,
            (false, true) => -1.0,
            _ => 0.0,
        }
    }

    /// Takes the agent's counts out of the list. An agent gets counts only with its second conversation, as many
    /// never come back.
    fn take_own_workload(&mut self, seen: &Observation) -> Option<Workload> {
        let mut is_returning = false;
        if seen.opening.is_some() {
            is_returning = self.note_sighting(seen.agent.tagged("agent"), seen.at).is_some();
        }
        match self.agents.iter().position(|own| own.agent == seen.agent) {
            Some(index) => Some(self.agents.remove(index).workload),
            None if is_returning => Some(self.all.for_new_agent()),
            None => None,
        }
    }

    fn count_servers(&mut self, catalog: &Catalog) {
        // All are judged before any is added, because the answer for a new server depends on whether any is known.
        let common: Vec<bool> = catalog.groups.iter().map(|group| self.is_common(group)).collect();
        for (group, common) in catalog.groups.iter().zip(common) {
            let server = self.servers.entry(group.id).or_insert(ServerUse { offered: 0.0, common });
            server.offered += 1.0;
        }
    }

    fn halve_servers(&mut self) {
        for server in self.servers.values_mut() {
            server.offered /= 2.0;
        }
    }

    /// Decides anew which servers are common, and forgets the rarest if there are too many.
    fn judge_servers(&mut self) {
        let conversations = self.all.conversations;
        for server in self.servers.values_mut() {
            let share = server.offered / conversations;
            server.common = if server.common {
                share > STAYS_COMMON_ABOVE
            } else {
                share > BECOMES_COMMON_ABOVE && conversations >= MIN_CONVERSATIONS_TO_BECOME_COMMON
            };
        }
        keep_best(&mut self.servers, MAX_SERVERS, |server| server.offered.into());
    }
}
