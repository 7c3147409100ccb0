//! The planner's choices on small, made-up workloads. This file holds what the tests share.

mod breakpoints;
mod exposure;
mod layout;
mod lifetimes;
mod preloading;
mod statistics;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::Planner;
use super::exposure::Exposure;
use super::layout::{Constraints, Layout};
use super::observation::{FirstUse, Observation, Opening};
use super::placement::{Pin, PlacementReason};
use super::rates::{Rates, WritePrice};
use super::statistics::Statistics;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::catalog::Catalog;
use crate::model::tokens::Lifetime;
use crate::wire::Api;
use crate::wire::tools::Tool;

const RATES: Rates = Rates {
    input: 3e-6,
    read: 0.3e-6,
    output: 15e-6,
    short: WritePrice { lifetime: Lifetime::FiveMinutes, price: 3.75e-6 },
    long: Some(WritePrice { lifetime: Lifetime::Hour, price: 6e-6 }),
    wait: 0.002,
    automatic_minimum: 0.0,
};

const AGENT: Digest = Digest([1; 16]);

fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// A catalog of `count` tools on five servers, each with a description of about `bytes`. The number in a name such as
/// `s0__job007` is the tool's index.
fn catalog(api: Api, count: usize, bytes: usize) -> Arc<Catalog> {
    let tools = (0..count).map(|index| {
        let name = format!("s{}__job{index:03}", index * 5 / count);
        let description = "word ".repeat(bytes / 5);
        let definition = match api {
            Api::Chat => {
                json!({"type": "function", "function": {"name": name, "description": description, "parameters": {}}})
            }
            _ => json!({"name": name, "description": description, "input_schema": {}}),
        };
        Tool::new(api, definition.to_string().into())
    });
    Arc::new(Catalog::new(api, tools.collect()))
}

/// One agent's conversations, and what they have taught the planner.
struct Traffic {
    catalog: Arc<Catalog>,
    statistics: Statistics,
    now: Time,
}

impl Traffic {
    fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, statistics: Statistics::default(), now: Time(1_000_000_000) }
    }

    fn with_100_tools() -> Self {
        Self::new(catalog(Api::Messages, 100, 600))
    }

    fn planner(&self) -> Planner<'_> {
        let estimator = self.statistics.calibration.estimator(0);
        Planner { statistics: &self.statistics, agent: AGENT, catalog: &self.catalog, rates: RATES, estimator }
    }

    fn layout(&self) -> Layout {
        let pinned = vec![None; self.catalog.tools.len()];
        self.planner().choose(&Constraints { pinned: &pinned, forced: &[], system_tokens: 500.0 }, self.now)
    }

    /// The first request of a conversation that calls these tools, in this order. It has not been applied yet.
    fn opening(&self, used: &[usize]) -> Observation {
        let names: Vec<Arc<str>> = used.iter().map(|&tool| self.catalog.tools[tool].name.clone()).collect();
        let uses = (0..names.len()).map(|nth| FirstUse {
            tool: names[nth].clone(),
            after: names[..nth].to_vec(),
            rank: None,
            exposure: None,
        });
        let layout = Some(Arc::new(self.layout()));
        Observation {
            agent: AGENT,
            at: self.now,
            opening: Some(Opening {
                prompt_beginnings: Vec::new(),
                catalog: self.catalog.clone(),
                system: Digest::of("system"),
                layout,
                exposures: Vec::new(),
            }),
            shared: [None, Some(Digest::of("tools")), None, None],
            context: 3000,
            uses: uses.collect(),
            ..Observation::default()
        }
    }

    /// Applies an observation, and lets a minute pass.
    fn apply(&mut self, seen: &Observation) {
        self.statistics.apply(seen);
        self.now = self.now + minutes(1);
    }

    fn converse(&mut self, conversations: usize, used: &[usize]) {
        for _ in 0..conversations {
            self.apply(&self.opening(used));
        }
    }
}
