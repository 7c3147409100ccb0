//! One pass over the minutes of a range, which leaves a short sample of each minute for each model.

use foldhash::HashMap;

use super::Resource;
use super::live_cache::{LiveCache, TokenSplit};
use super::load::{Demand, Load};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;

/// Models beyond this many are added up under the name `other`.
const MOST_MODELS: usize = 256;
const OTHER_MODELS: &str = "other";
const SAMPLES_PER_BLOCK: usize = 128;

/// Takes in the loads of a range, minute by minute, and keeps what a capacity plan needs of them.
#[derive(Default)]
pub struct Sweep {
    pub(super) models: HashMap<ShortId, ModelHistory>,
    /// One for each minute with traffic.
    pub(super) fleet: Vec<FleetMinute>,
}

/// One minute's demand on all models together.
pub(super) struct FleetMinute {
    minute: Minute,
    pub demand: Demand,
}

/// One model's traffic over the range.
#[derive(Default)]
pub(super) struct ModelHistory {
    pub upstream: String,
    pub model: String,
    pub limits_count_reads: bool,
    pub total: Demand,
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
    pub calls: f32,
    pub input_tokens: f32,
    pub output_tokens: f32,
    /// Conversations that were active.
    pub conversations: f32,
    /// Tokens of shared prefixes that were written again after they had expired.
    pub rewritten: f32,
    /// Tokens that were read, and would have been written had the cache been cold.
    pub at_risk: TokenSplit,
    /// Tokens that were cached at the end of the minute.
    pub live: TokenSplit,
}

impl Sweep {
    /// Adds one model's load. Minutes must come in order, and each may come many times.
    pub fn add(&mut self, minute: Minute, load: &Load) {
        match self.fleet.last_mut() {
            Some(last) if last.minute == minute => last.demand += load.demand,
            _ => self.fleet.push(FleetMinute { minute, demand: load.demand }),
        }
        let key = ShortId::of_model(&load.upstream, &load.model);
        if self.models.len() < MOST_MODELS || self.models.contains_key(&key) {
            self.history(key, &load.upstream, &load.model).add(minute, load);
        } else {
            let key = ShortId::of_model(&load.upstream, OTHER_MODELS);
            let others = self.history(key, &load.upstream, OTHER_MODELS);
            others.add(minute, load);
            // A sum of models has no one limit.
            others.limits = [None; 4];
        }
    }

    fn history(&mut self, key: ShortId, upstream: &str, model: &str) -> &mut ModelHistory {
        self.models.entry(key).or_insert_with(|| ModelHistory {
            upstream: upstream.to_owned(),
            model: model.to_owned(),
            ..ModelHistory::default()
        })
    }
}

impl ModelHistory {
    /// The limit that a reply last named for this resource.
    pub fn limit(&self, resource: Resource) -> Option<u64> {
        self.limits[resource as usize].map(|limit| limit.per_minute)
    }

    /// The minutes with traffic, in order.
    pub fn samples(&self) -> Vec<MinuteSample> {
        self.blocks.concat()
    }

    fn add(&mut self, minute: Minute, load: &Load) {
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

        let mut sample = self.take_sample(minute);
        sample.calls += load.demand.calls as f32;
        sample.input_tokens += load.demand.input_tokens as f32;
        sample.output_tokens += load.demand.output_tokens as f32;
        for touch in &load.touches {
            let effect = self.cache.touch(minute, touch);
            sample.at_risk += effect.at_risk;
            sample.rewritten += effect.rewritten;
            sample.conversations += effect.conversations;
        }
        sample.live = self.cache.live();
        self.push_sample(sample);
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

impl MinuteSample {
    /// How much of a resource the minute used.
    pub fn used(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Requests => f64::from(self.calls),
            Resource::InputTokens => f64::from(self.input_tokens),
            Resource::OutputTokens => f64::from(self.output_tokens),
            Resource::InputAndOutputTokens => f64::from(self.input_tokens) + f64::from(self.output_tokens),
        }
    }
}
