//! What a tenant's traffic to one model has taught us. It holds tools' names, hashes and counts.
//!
//! It changes only by applying observations, so replicas can merge theirs by applying them to the stored copy.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::likely::{FirstUse, Odds};
use super::reuse::{Pauses, Tail, Tails};
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::chain::SharedPrefix;
use crate::cache::estimator::{Calibration, Sample};
use crate::catalog::{Catalog, Group};
use crate::wire::prompt::ListPosition;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    /// All agents together, which stands in for one that looks new.
    pub all: Workload,
    /// The latest first.
    agents: Vec<(Digest, Workload)>,
    /// When each prefix, agent and set of tools was last seen.
    sightings: HashMap<Digest, Time>,
    /// By the hash of a server's names.
    servers: HashMap<Digest, Server>,
    pub odds: Odds,
    pub calibration: Calibration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Workload {
    pub conversations: f32,
    pub requests: f32,
    pub last_request: Time,
    pub tools: HashMap<Arc<str>, ToolUse>,
    pub shared: [Pauses; SharedPrefix::ALL.len()],
    pub tails: Tails,
    /// Tokens of context, summed over requests.
    pub context: f32,
    /// Hidden calls, and the tokens that the model wrote to make them.
    pub hidden: (f32, f32),
    /// Conversations whose system prompt had been seen before, less those whose tools had.
    steadier_system: f32,
    list_last: bool,
    /// Dollars with our changes, and without.
    spent: (f64, f64),
    pub left_alone: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolUse {
    /// In conversations.
    pub offered: f32,
    pub used: f32,
    /// What the present plan does with it.
    pub resident: Option<bool>,
    /// The tools that conversations went on to use after this one.
    pub followers: Vec<(Arc<str>, f32)>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Server {
    offered: f32,
    /// Whether nearly every conversation has it, so that its names can stand in a prefix that all agents share.
    common: bool,
}

/// What one accepted request showed.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub agent: Digest,
    pub at: Time,
    pub opening: Option<Opening>,
    /// Tools that joined a conversation late.
    pub added: Vec<Arc<str>>,
    pub shared: [Option<Digest>; SharedPrefix::ALL.len()],
    pub tail: Tail,
    pub context: u64,
    pub hidden: (u32, u64),
    pub uses: Vec<FirstUse>,
    /// The rank of each guess that was made, and its tool's weight.
    pub guesses: Vec<(u8, f32)>,
    pub spent: Option<(f64, f64)>,
    pub sample: Option<Sample>,
}

#[derive(Clone, Debug)]
pub struct Opening {
    pub catalog: Arc<Catalog>,
    pub system: Digest,
    pub layout: Option<Arc<Layout>>,
}

/// What an observation means, given what had been seen before it.
struct Sighting {
    /// For each shared part that the prompt has, the time since its last use.
    pauses: [Option<Option<Duration>>; SharedPrefix::ALL.len()],
    steadier_system: f32,
}

impl Statistics {
    pub fn agent(&self, agent: Digest) -> Option<&Workload> {
        self.agents.iter().find(|(id, _)| *id == agent).map(|(_, workload)| workload)
    }

    /// The agent's own counts once there are enough of them.
    pub fn workload(&self, agent: Digest) -> &Workload {
        self.agent(agent).filter(|own| own.conversations >= ENOUGH).unwrap_or(&self.all)
    }

    /// With no evidence, a mounted server is taken to be everyone's, and tools that name none to be the agent's own.
    pub fn is_common(&self, group: &Group) -> bool {
        self.servers.get(&group.id).map_or(self.servers.is_empty() && !group.prefix.is_empty(), |server| server.common)
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let tools = self.agents.iter().map(|(_, own)| own.tools.len() + 8).sum::<usize>() + self.all.tools.len();
        (tools + self.sightings.len() / 3 + self.servers.len() / 3) * 80 + 3000
    }

    pub fn apply(&mut self, seen: &Observation) {
        let mut pause = |key: Digest| self.sightings.insert(key, seen.at).map(|last| seen.at.since(last));
        let mut pauses = [None; SharedPrefix::ALL.len()];
        for (at, key) in seen.shared.iter().enumerate() {
            // Two parts that end at the same place share one sighting.
            let same = seen.shared[..at].iter().position(|earlier| earlier == key);
            pauses[at] = key.map(|key| same.and_then(|same| pauses[same]).unwrap_or_else(|| pause(key)));
        }
        // A write that our own new plan caused says nothing of how the workload reuses its prefixes.
        if seen.opening.as_ref().and_then(|opening| opening.layout.as_ref()).is_some_and(|layout| layout.changed) {
            pauses.iter_mut().for_each(|pause| *pause = pause.filter(Option::is_some));
        }
        let mut known = |key: Digest| f32::from(u8::from(pause(key).is_some()));
        let steadier_system =
            seen.opening.as_ref().map_or(0.0, |opening| known(opening.system) - known(opening.catalog.id));
        let sighting = Sighting { pauses, steadier_system };
        // An agent gets counts of its own when it comes back, as some never do.
        let returning = seen.opening.is_some() && known(seen.agent.tagged("agent")) > 0.0;
        let own = self.agents.iter().position(|(id, _)| *id == seen.agent).map(|at| self.agents.remove(at));
        let own = own.or_else(|| {
            returning.then(|| (seen.agent, Workload { list_last: self.all.list_last, ..Workload::default() }))
        });
        let halved = self.all.apply(seen, &sighting, own.is_none());
        if let Some((id, mut own)) = own {
            own.apply(seen, &sighting, true);
            self.agents.insert(0, (id, own));
            self.agents.truncate(MOST_AGENTS);
        }
        seen.opening.iter().for_each(|opening| self.count_servers(&opening.catalog, halved));
        self.odds.apply(seen, halved);
        seen.sample.into_iter().for_each(|sample| self.calibration.add(sample));
        keep_best(&mut self.sightings, MOST_SIGHTINGS, |at| at.0 as f64);
    }

    fn count_servers(&mut self, catalog: &Catalog, halved: bool) {
        let common: Vec<bool> = catalog.groups.iter().map(|group| self.is_common(group)).collect();
        for (group, common) in catalog.groups.iter().zip(common) {
            self.servers.entry(group.id).or_insert(Server { offered: 0.0, common }).offered += 1.0;
        }
        for server in self.servers.values_mut() {
            server.offered /= if halved { 2.0 } else { 1.0 };
            let share = server.offered / self.all.conversations;
            server.common =
                if server.common { share > 0.7 } else { share > 0.9 && self.all.conversations >= 2.0 * ENOUGH };
        }
        keep_best(&mut self.servers, MOST_SIGHTINGS, |server| server.offered.into());
    }
}

impl Workload {
    pub fn side(&self) -> ListPosition {
        if self.list_last { ListPosition::Last } else { ListPosition::First }
    }

    /// Whether our changes have clearly saved it money so far.
    pub fn is_ahead(&self) -> bool {
        self.spent.0 < self.spent.1 * 0.98
    }

    /// Says whether the counts were halved, which is how old ones fade.
    fn apply(&mut self, seen: &Observation, sighting: &Sighting, owns_plan: bool) -> bool {
        if let Some(Opening { catalog, layout, .. }) = &seen.opening {
            for at in catalog.groups.iter().flat_map(|group| &group.members) {
                let tool = self.tools.entry(catalog.tools[*at].name.clone()).or_default();
                tool.offered += 1.0;
                tool.resident =
                    layout.as_ref().filter(|_| owns_plan).map(|layout| layout.learned[*at]).or(tool.resident);
            }
            self.conversations += 1.0;
            self.steadier_system += sighting.steadier_system;
            self.list_last = self.steadier_system > if self.list_last { 0.0 } else { 1.0 + 0.15 * self.conversations };
            let limit = if self.left_alone { 0.98 } else { 1.02 };
            self.left_alone = self.conversations >= FAIR_TRIAL && self.spent.0 > self.spent.1 * limit;
        }
        seen.added.iter().for_each(|name| self.tools.entry(name.clone()).or_default().offered += 1.0);
        for FirstUse { tool, after, .. } in &seen.uses {
            self.tools.get_mut(tool).into_iter().for_each(|tool| tool.used = (tool.used + 1.0).min(tool.offered));
            after.iter().for_each(|earlier| {
                self.tools.get_mut(earlier).into_iter().for_each(|earlier| earlier.followed_by(tool))
            });
        }
        self.shared
            .iter_mut()
            .zip(sighting.pauses)
            .for_each(|(shared, pause)| pause.into_iter().for_each(|pause| shared.add(pause)));
        self.tails.add(seen.tail);
        self.requests += 1.0;
        self.last_request = self.last_request.max(seen.at);
        self.context += seen.context as f32;
        self.hidden = (self.hidden.0 + seen.hidden.0 as f32, self.hidden.1 + seen.hidden.1 as f32);
        seen.spent.iter().for_each(|(with, without)| self.spent = (self.spent.0 + with, self.spent.1 + without));
        keep_best(&mut self.tools, MOST_TOOLS, |tool| f64::from(tool.offered + tool.used * 100.0));
        let halves = self.conversations >= WINDOW || self.requests >= WINDOW * 100.0;
        halves.then(|| self.halve()).is_some()
    }

    fn halve(&mut self) {
        let counts = [
            &mut self.conversations,
            &mut self.requests,
            &mut self.context,
            &mut self.hidden.0,
            &mut self.hidden.1,
            &mut self.steadier_system,
        ];
        counts.into_iter().for_each(|count| *count /= 2.0);
        self.spent = (self.spent.0 / 2.0, self.spent.1 / 2.0);
        self.shared.iter_mut().for_each(Pauses::halve);
        self.tails.halve();
        self.tools.retain(|_, tool| {
            let followers = tool.followers.iter_mut().map(|(_, count)| count);
            followers.chain([&mut tool.offered, &mut tool.used]).for_each(|count| *count /= 2.0);
            tool.offered >= 0.25
        });
    }
}

impl ToolUse {
    fn followed_by(&mut self, name: &Arc<str>) {
        match self.followers.iter_mut().find(|(follower, _)| follower == name) {
            Some((_, count)) => *count += 1.0,
            None => {
                self.followers.truncate(MOST_FOLLOWERS - 1);
                self.followers.push((name.clone(), 1.0));
            }
        }
        self.followers.sort_by(|one, other| other.1.total_cmp(&one.1));
    }
}

/// Once a map has more than `most` entries, drops the worst quarter.
fn keep_best<K, V>(map: &mut HashMap<K, V>, most: usize, worth: impl Fn(&V) -> f64) {
    if map.len() > most {
        let mut worths: Vec<f64> = map.values().map(&worth).collect();
        let mut surplus = map.len() - most * 3 / 4;
        let least = *worths.select_nth_unstable_by(surplus, f64::total_cmp).1;
        map.retain(|_, value| worth(value) > least || surplus.checked_sub(1).map(|less| surplus = less).is_none());
    }
}

/// Conversations after which counts are halved.
const WINDOW: f32 = 512.0;
const ENOUGH: f32 = 8.0;

/// Conversations before a loss counts: writes are paid at once, and repaid later.
const FAIR_TRIAL: f32 = 30.0;

const MOST_AGENTS: usize = 24;
const MOST_SIGHTINGS: usize = 512;
const MOST_TOOLS: usize = 16_000;
const MOST_FOLLOWERS: usize = 16;
