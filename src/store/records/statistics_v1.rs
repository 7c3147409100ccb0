//! Version 1 of the planner's stored statistics.
//!
//! Postcard writes no field names, so the order and the types of the fields here are the format, and must not change.
//! A map is stored as a list of its entries, in any order. The live types say what each number means.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::cache::estimator::Calibration;
use crate::planner::likely::{Odds, RankOutcomes};
use crate::planner::reuse::{Pauses, Tails};
use crate::planner::statistics::{AgentWorkload, ServerUse, Statistics};
use crate::planner::workload::{Follower, Spending, ToolUse, Workload};

/// The stored form of [`Statistics`].
#[derive(Debug, Serialize, Deserialize)]
pub struct StatisticsRecord {
    all: WorkloadRecord,
    agents: Vec<AgentRecord>,
    sightings: Vec<SightingRecord>,
    servers: Vec<ServerRecord>,
    odds: OddsRecord,
    calibration: CalibrationRecord,
}

#[derive(Debug, Serialize, Deserialize)]
struct AgentRecord {
    agent: [u8; 16],
    workload: WorkloadRecord,
}

#[derive(Debug, Serialize, Deserialize)]
struct SightingRecord {
    key: [u8; 16],
    last_seen_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct ServerRecord {
    id: [u8; 16],
    offered: f32,
    common: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct WorkloadRecord {
    conversations: f32,
    requests: f32,
    last_request_ms: u64,
    tools: Vec<ToolUseRecord>,
    shared: [PausesRecord; 4],
    tails: TailsRecord,
    context: f32,
    hidden_calls: f32,
    hidden_output: f32,
    steadier_system: f32,
    list_last: bool,
    spent_optimized: f64,
    spent_direct: f64,
    left_alone: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct ToolUseRecord {
    name: Arc<str>,
    offered: f32,
    used: f32,
    resident: Option<bool>,
    followers: Vec<FollowerRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
struct FollowerRecord {
    name: Arc<str>,
    count: f32,
}

#[derive(Debug, Serialize, Deserialize)]
struct PausesRecord {
    counts: [f32; 16],
    fresh: f32,
}

#[derive(Debug, Serialize, Deserialize)]
struct TailsRecord {
    pauses: PausesRecord,
    sent: [f32; 3],
    continued: [f32; 3],
    repeated: f32,
    new: f32,
}

#[derive(Debug, Serialize, Deserialize)]
struct OddsRecord {
    ranks: [RankRecord; 5],
    first_of_server: f32,
    later_of_server: f32,
}

#[derive(Debug, Serialize, Deserialize)]
struct RankRecord {
    uses: f32,
    weight: f32,
}

#[derive(Debug, Serialize, Deserialize)]
struct CalibrationRecord {
    count: f64,
    share: f64,
    share_squared: f64,
    ratio: f64,
    product: f64,
}

impl From<&Statistics> for StatisticsRecord {
    fn from(live: &Statistics) -> Self {
        let agents = live.agents.iter().map(|own| AgentRecord { agent: own.agent.0, workload: (&own.workload).into() });
        let sightings = live.sightings.iter().map(|(key, at)| SightingRecord { key: key.0, last_seen_ms: at.0 });
        let servers = live.servers.iter().map(|(id, server)| ServerRecord {
            id: id.0,
            offered: server.offered,
            common: server.common,
        });
        Self {
            all: (&live.all).into(),
            agents: agents.collect(),
            sightings: sightings.collect(),
            servers: servers.collect(),
            odds: (&live.odds).into(),
            calibration: (&live.calibration).into(),
        }
    }
}

impl From<StatisticsRecord> for Statistics {
    fn from(record: StatisticsRecord) -> Self {
        let agents = record
            .agents
            .into_iter()
            .map(|own| AgentWorkload { agent: Digest(own.agent), workload: own.workload.into() });
        let sightings = record.sightings.into_iter().map(|seen| (Digest(seen.key), Time(seen.last_seen_ms)));
        let servers = record
            .servers
            .into_iter()
            .map(|server| (Digest(server.id), ServerUse { offered: server.offered, common: server.common }));
        Self {
            all: record.all.into(),
            prompts: Default::default(),
            agents: agents.collect(),
            sightings: sightings.collect(),
            servers: servers.collect(),
            odds: record.odds.into(),
            calibration: record.calibration.into(),
        }
    }
}

impl From<&Workload> for WorkloadRecord {
    fn from(live: &Workload) -> Self {
        Self {
            conversations: live.conversations,
            requests: live.requests,
            last_request_ms: live.last_request.0,
            tools: live.tools.iter().map(|(name, tool)| ToolUseRecord::new(name, tool)).collect(),
            shared: live.shared.each_ref().map(PausesRecord::from),
            tails: (&live.tails).into(),
            context: live.context,
            hidden_calls: live.hidden_calls,
            hidden_output: live.hidden_output,
            steadier_system: live.steadier_system,
            list_last: live.list_last,
            spent_optimized: live.spent.optimized,
            spent_direct: live.spent.direct,
            left_alone: live.left_alone,
        }
    }
}

impl From<WorkloadRecord> for Workload {
    fn from(record: WorkloadRecord) -> Self {
        Self {
            habits: Default::default(),
            conversations: record.conversations,
            requests: record.requests,
            last_request: Time(record.last_request_ms),
            tools: record.tools.into_iter().map(ToolUseRecord::into_entry).collect(),
            shared: record.shared.map(Pauses::from),
            tails: record.tails.into(),
            context: record.context,
            hidden_calls: record.hidden_calls,
            hidden_output: record.hidden_output,
            steadier_system: record.steadier_system,
            list_last: record.list_last,
            spent: Spending { optimized: record.spent_optimized, direct: record.spent_direct },
            left_alone: record.left_alone,
        }
    }
}

impl ToolUseRecord {
    fn new(name: &Arc<str>, live: &ToolUse) -> Self {
        let followers = live.followers.iter().map(|next| FollowerRecord { name: next.name.clone(), count: next.count });
        Self {
            name: name.clone(),
            offered: live.offered,
            used: live.used,
            resident: live.resident,
            followers: followers.collect(),
        }
    }

    fn into_entry(self) -> (Arc<str>, ToolUse) {
        let Self { name, offered, used, resident, followers } = self;
        let followers = followers.into_iter().map(|next| Follower { name: next.name, count: next.count }).collect();
        (name, ToolUse { offered, used, resident, followers, ..ToolUse::default() })
    }
}

impl From<&Pauses> for PausesRecord {
    fn from(live: &Pauses) -> Self {
        Self { counts: live.counts, fresh: live.fresh }
    }
}

impl From<PausesRecord> for Pauses {
    fn from(record: PausesRecord) -> Self {
        Self { counts: record.counts, fresh: record.fresh }
    }
}

impl From<&Tails> for TailsRecord {
    fn from(live: &Tails) -> Self {
        let Tails { ref pauses, sent, continued, repeated, new } = *live;
        Self { pauses: pauses.into(), sent, continued, repeated, new }
    }
}

impl From<TailsRecord> for Tails {
    fn from(record: TailsRecord) -> Self {
        let TailsRecord { pauses, sent, continued, repeated, new } = record;
        Self { pauses: pauses.into(), sent, continued, repeated, new }
    }
}

impl From<&Odds> for OddsRecord {
    fn from(live: &Odds) -> Self {
        Self {
            ranks: live.ranks.map(|rank| RankRecord { uses: rank.uses, weight: rank.weight }),
            first_of_server: live.first_of_server,
            later_of_server: live.later_of_server,
        }
    }
}

impl From<OddsRecord> for Odds {
    fn from(record: OddsRecord) -> Self {
        Self {
            ranks: record.ranks.map(|rank| RankOutcomes { uses: rank.uses, weight: rank.weight }),
            first_of_server: record.first_of_server,
            later_of_server: record.later_of_server,
        }
    }
}

impl From<&Calibration> for CalibrationRecord {
    fn from(live: &Calibration) -> Self {
        let Calibration { count, share, share_squared, ratio, product } = *live;
        Self { count, share, share_squared, ratio, product }
    }
}

impl From<CalibrationRecord> for Calibration {
    fn from(record: CalibrationRecord) -> Self {
        let CalibrationRecord { count, share, share_squared, ratio, product } = record;
        Self { count, share, share_squared, ratio, product }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::planner::observation::{FirstUse, Observation};
    use crate::planner::reuse::Tail;

    fn encode(statistics: &Statistics) -> Vec<u8> {
        postcard::to_stdvec(&StatisticsRecord::from(statistics)).unwrap()
    }

    #[test]
    fn no_field_has_been_added_or_removed() {
        assert_eq!(encode(&Statistics::default()), [0; 507]);
    }

    #[test]
    fn statistics_come_back_as_they_were() {
        // Each map gets at most one entry, so that its order cannot differ.
        let mut statistics = Statistics::default();
        statistics.apply(&Observation {
            at: Time(5),
            added: vec!["one".into()],
            shared: [None, Some(Digest::of("tools")), None, None],
            tail: Tail { turn: 1, pause: Some(Duration::from_secs(400)), repeated: 11, new: 13 },
            context: 17,
            hidden: (2, 19),
            uses: vec![FirstUse { tool: "two".into(), after: vec!["one".into()], rank: Some(1), exposure: None }],
            guesses: vec![(1, 0.5)],
            spent: Some((0.25, 0.75)),
            ..Observation::default()
        });
        let record: StatisticsRecord = postcard::from_bytes(&encode(&statistics)).unwrap();
        assert_eq!(format!("{:?}", Statistics::from(record)), format!("{statistics:?}"));
    }
}
