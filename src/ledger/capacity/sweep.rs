//! One pass over the minutes of a range, which leaves a short sample of each minute for each account.

use foldhash::HashMap;

use super::Resource;
use super::accounts::{ModelAccounts, Room};
use super::live_cache::{LiveCache, TokenSplit};
use super::load::{Demand, Load};
use super::minute_use::{MinutePeaks, MinuteUse};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;

/// Accounts beyond this many, over all models, are added up under the model `other`.
const MOST_ACCOUNTS: usize = 256;
/// Tenants beyond this many, over all models, count in their account but have no figures of their own.
const MOST_TENANTS: usize = 5000;
const OTHER_MODELS: &str = "other";
const SAMPLES_PER_BLOCK: usize = 128;

/// Takes in the loads of a range, minute by minute, and keeps what a capacity plan needs of them.
pub struct Sweep {
    pub(super) models: HashMap<ShortId, ModelAccounts>,
    /// What there was no room for, by upstream.
    pub(super) others: HashMap<ShortId, ModelHistory>,
    /// One for each minute with traffic.
    pub(super) fleet: Vec<FleetMinute>,
    room: Room,
}

/// One minute's demand on all models together.
pub(super) struct FleetMinute {
    minute: Minute,
    pub demand: Demand,
}

/// One account's traffic to one model over the range.
#[derive(Default)]
pub(super) struct ModelHistory {
    pub upstream: String,
    pub model: String,
    pub limits_count_reads: bool,
    pub total: Demand,
    pub served: MinutePeaks,
    pub cache: LiveCache,
    /// In the order of `RESOURCES`.
    limits: [Option<SeenLimit>; 4],
    /// The minutes with traffic. They are kept in blocks, because a hundred vectors that double side by side would
    /// take twice the memory.
    blocks: Vec<Vec<MinuteSample>>,
}

/// A limit that a reply named. The order of the fields makes the latest one the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SeenLimit {
    minute: Minute,
    per_minute: u64,
}

/// One minute of one model. It has single precision, because a month of busy models has a million of these.
#[derive(Clone, Copy, Default)]
pub(super) struct MinuteSample {
    pub minute: Minute,
    /// What was served, and what the throttled requests would have taken.
    pub wanted: MinuteUse,
    pub dollars: f32,
    /// Conversations that were active.
    pub conversations: f32,
    /// Tokens of shared prefixes that were written again after they had expired.
    pub rewritten: f32,
    /// Tokens that were read, and would have been written had the cache been cold.
    pub at_risk: TokenSplit,
    /// Tokens that were cached at the end of the minute.
    pub live: TokenSplit,
}

impl Default for Sweep {
    fn default() -> Self {
        let room = Room { accounts: MOST_ACCOUNTS, tenants: MOST_TENANTS };
        Self { models: HashMap::default(), others: HashMap::default(), fleet: Vec::new(), room }
    }
}

impl Sweep {
    /// Adds one model's load. Minutes must come in order, and each may come many times.
    pub fn add(&mut self, minute: Minute, load: &Load) {
        match self.fleet.last_mut() {
            Some(last) if last.minute == minute => last.demand += load.demand,
            _ => self.fleet.push(FleetMinute { minute, demand: load.demand }),
        }
        let key = ShortId::of_model(&load.upstream, &load.model);
        let may_have_room = self.room.accounts > 0 || self.models.contains_key(&key);
        if may_have_room && self.models.entry(key).or_default().add(minute, load, &mut self.room) {
            return;
        }
        let upstream = ShortId::of(&load.upstream);
        let others = self.others.entry(upstream).or_insert_with(|| ModelHistory::new(&load.upstream, OTHER_MODELS));
        others.add(minute, load, None);
        // A sum of models has no one limit.
        others.limits = [None; 4];
    }
}

impl ModelHistory {
    pub fn new(upstream: &str, model: &str) -> Self {
        Self { upstream: upstream.to_owned(), model: model.to_owned(), ..Self::default() }
    }

    /// The latest limits, in the order of `RESOURCES`.
    pub fn limits(&self) -> [Option<u64>; 4] {
        self.limits.map(|limit| Some(limit?.per_minute))
    }

    /// The limit that a reply last named for this resource.
    pub fn limit(&self, resource: Resource) -> Option<u64> {
        self.limits[resource.limit_index()].map(|limit| limit.per_minute)
    }

    /// The minutes with traffic, in order.
    pub fn samples(&self) -> Vec<MinuteSample> {
        self.blocks.concat()
    }

    /// Adds a load, and returns what it wanted of the limits. A 429 reports no usage, so each throttled request counts
    /// as the tenant's `average_request`, or else as the account's.
    pub fn add(&mut self, minute: Minute, load: &Load, average_request: Option<MinuteUse>) -> MinuteUse {
        self.limits_count_reads = load.limits_count_reads;
        for (latest, named) in self.limits.iter_mut().zip(load.limits) {
            if let Some(per_minute) = named
                && per_minute > 0
            {
                *latest = Some(SeenLimit { minute, per_minute }).max(*latest);
            }
        }
        self.total += load.demand;
        self.cache.advance(minute);

        let served = MinuteUse::served(&load.demand);
        self.served.add(minute, served);
        let average_request = average_request.or_else(|| MinuteUse::of_average_request(&self.total));
        let wanted = served.plus(load.demand.rate_limited as f32, average_request.unwrap_or(MinuteUse::BARE_CALL));

        let mut sample = self.take_sample(minute);
        sample.wanted = sample.wanted.plus(1.0, wanted);
        sample.dollars += load.demand.dollars as f32;
        for touch in &load.touches {
            let effect = self.cache.touch(minute, touch);
            sample.at_risk += effect.at_risk;
            sample.rewritten += effect.rewritten;
            sample.conversations += effect.conversations;
        }
        sample.live = self.cache.live();
        self.push_sample(sample);
        wanted
    }

    /// Takes back the sample of `minute` if an earlier load began it, and else begins one.
    fn take_sample(&mut self, minute: Minute) -> MinuteSample {
        let begun = self.blocks.last_mut().and_then(|block| block.pop_if(|last| last.minute == minute));
        begun.unwrap_or(MinuteSample { minute, ..MinuteSample::default() })
    }

    fn push_sample(&mut self, sample: MinuteSample) {
        match self.blocks.last_mut() {
            Some(block) if block.len() < SAMPLES_PER_BLOCK => block.push(sample),
            _ => self.blocks.push(vec![sample]),
        }
    }
}
