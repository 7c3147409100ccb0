//! One pass over the minutes of a range, which leaves a short record of each model's.

use foldhash::HashMap;

use super::cache::{Cache, Split};
use super::load::{Demand, Load};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::period::Minute;

#[derive(Default)]
pub struct Sweep {
    pub(super) models: HashMap<ShortId, History>,
    /// Of all models together, for each minute with traffic.
    pub(super) fleet: Vec<(Minute, Demand)>,
}

#[derive(Default)]
pub(super) struct History {
    pub upstream: String,
    pub model: String,
    pub limits_count_reads: bool,
    /// The last that were seen, with their minute, in the order of `RESOURCES`.
    pub limits: [Option<(Minute, u64)>; 4],
    pub total: Demand,
    /// The minutes with traffic, in blocks: a hundred vectors that double side by side would take twice the memory.
    blocks: Vec<Vec<Sample>>,
    pub cache: Cache,
}

/// Single precision, as a month of busy models has a million of these.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub minute: Minute,
    pub calls: f32,
    pub input_tokens: f32,
    pub output_tokens: f32,
    pub conversations: f32,
    pub rewritten: f32,
    pub at_risk: Split,
    pub live: Split,
}

impl Sweep {
    /// Minutes come in order, and each may come many times.
    pub fn add(&mut self, minute: Minute, load: &Load) {
        match self.fleet.last_mut() {
            Some((last, demand)) if *last == minute => *demand += load.demand,
            _ => self.fleet.push((minute, load.demand)),
        }
        let key = |model| ShortId::of(&load.upstream).and(ShortId::of(model));
        let own = key(&load.model);
        let has_room = self.models.len() < MOST_MODELS || self.models.contains_key(&own);
        let (key, model) = if has_room { (own, &*load.model) } else { (key("other"), "other") };
        let history = self.models.entry(key).or_insert_with(|| History {
            upstream: load.upstream.to_string(),
            model: model.to_owned(),
            ..History::default()
        });
        history.add(minute, load);
        if !has_room {
            // A sum of models has no one limit.
            history.limits = [None; 4];
        }
    }
}

impl History {
    fn add(&mut self, minute: Minute, load: &Load) {
        self.limits_count_reads = load.limits_count_reads;
        for (known, limit) in self.limits.iter_mut().zip(load.limits) {
            *known = (*known).max(limit.filter(|limit| *limit > 0).map(|limit| (minute, limit)));
        }
        self.total += load.demand;
        self.cache.advance(minute);

        let last = self.blocks.last_mut().and_then(|block| block.pop_if(|last| last.minute == minute));
        let mut sample = last.unwrap_or(Sample { minute, ..Sample::default() });
        sample.calls += load.demand.calls as f32;
        sample.input_tokens += load.demand.input_tokens as f32;
        sample.output_tokens += load.demand.output_tokens as f32;
        for touch in &load.touches {
            let added = self.cache.touch(minute, touch);
            sample.at_risk += added.at_risk;
            sample.rewritten += added.rewritten;
            sample.conversations += added.conversations;
        }
        sample.live = self.cache.live();
        match self.blocks.last_mut().filter(|block| block.len() < BLOCK) {
            Some(block) => block.push(sample),
            None => self.blocks.push(vec![sample]),
        }
    }

    pub fn samples(&self) -> Vec<Sample> {
        self.blocks.concat()
    }
}

impl Sample {
    /// Of one of `RESOURCES`.
    pub fn used(&self, resource: usize) -> f64 {
        let (input, output) = (f64::from(self.input_tokens), f64::from(self.output_tokens));
        [f64::from(self.calls), input, output, input + output][resource]
    }
}

const BLOCK: usize = 128;
const MOST_MODELS: usize = 256;
