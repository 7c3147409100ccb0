//! Version 2 of the planner's stored statistics: all of version 1, and then what that lacks of each workload.
//!
//! As in version 1, the order and the types of the fields are the format, and must not change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::statistics_v1;
use crate::base::digest::Digest;
use crate::base::time::Time;
use crate::planner::exposure::{UseByExposure, UseSample};
use crate::planner::habits::Habits;
use crate::planner::prompt_tree::Branch;
use crate::planner::statistics::Statistics;
use crate::planner::workload::Workload;

/// The stored form of [`Statistics`].
#[derive(Debug, Serialize, Deserialize)]
pub struct StatisticsRecord {
    counts: statistics_v1::StatisticsRecord,
    all: WorkloadRecord,
    /// One for each agent of `counts`, in the same order.
    agents: Vec<WorkloadRecord>,
    prompts: Vec<BranchRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
struct BranchRecord {
    beginning: Digest,
    parent: Digest,
    has_come_back: bool,
    last_seen_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct WorkloadRecord {
    exposures: Vec<ExposureRecord>,
    compared: f32,
    notes: [[f32; 8]; 2],
    respellings: f32,
}

#[derive(Debug, Serialize, Deserialize)]
struct ExposureRecord {
    tool: Arc<str>,
    in_sight: SampleRecord,
    deferred: SampleRecord,
    is_underused: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct SampleRecord {
    offered: f32,
    used: f32,
}

impl From<&Statistics> for StatisticsRecord {
    fn from(live: &Statistics) -> Self {
        let agents = live.agents.iter().map(|own| WorkloadRecord::of(&own.workload)).collect();
        let prompts = live.prompts.0.iter().map(|(beginning, branch)| BranchRecord {
            beginning: *beginning,
            parent: branch.parent,
            has_come_back: branch.has_come_back,
            last_seen_ms: branch.last_seen.0,
        });
        Self { counts: live.into(), all: WorkloadRecord::of(&live.all), agents, prompts: prompts.collect() }
    }
}

impl From<StatisticsRecord> for Statistics {
    fn from(record: StatisticsRecord) -> Self {
        let mut live = Self::from(record.counts);
        record.all.restore(&mut live.all);
        for (own, rest) in live.agents.iter_mut().zip(record.agents) {
            rest.restore(&mut own.workload);
        }
        for BranchRecord { beginning, parent, has_come_back, last_seen_ms } in record.prompts {
            live.prompts.0.insert(beginning, Branch { parent, has_come_back, last_seen: Time(last_seen_ms) });
        }
        live
    }
}

impl WorkloadRecord {
    fn of(workload: &Workload) -> Self {
        let Habits { compared, notes, respellings } = workload.habits;
        Self { exposures: exposure_records(workload), compared, notes, respellings }
    }

    fn restore(self, workload: &mut Workload) {
        let Self { exposures, compared, notes, respellings } = self;
        workload.habits = Habits { compared, notes, respellings };
        restore_exposures(workload, exposures);
    }
}

fn exposure_records(workload: &Workload) -> Vec<ExposureRecord> {
    let sample = |live: UseSample| SampleRecord { offered: live.offered, used: live.used };
    let mut records = Vec::new();
    for (name, tool) in &workload.tools {
        if tool.by_exposure != UseByExposure::default() {
            let UseByExposure { in_sight, deferred, is_underused } = tool.by_exposure;
            let tool = name.clone();
            records.push(ExposureRecord { tool, in_sight: sample(in_sight), deferred: sample(deferred), is_underused });
        }
    }
    records
}

fn restore_exposures(workload: &mut Workload, records: Vec<ExposureRecord>) {
    let sample = |record: SampleRecord| UseSample { offered: record.offered, used: record.used };
    for ExposureRecord { tool, in_sight, deferred, is_underused } in records {
        if let Some(tool) = workload.tools.get_mut(&tool) {
            tool.by_exposure = UseByExposure { in_sight: sample(in_sight), deferred: sample(deferred), is_underused };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Versioned, write};
    use super::*;
    use crate::planner::statistics::AgentWorkload;
    use crate::planner::workload::ToolUse;

    fn workload(used: f32) -> Workload {
        let by_exposure = UseByExposure {
            in_sight: UseSample { offered: 40.0, used },
            deferred: UseSample { offered: 50.0, used: 1.0 },
            is_underused: true,
        };
        let habits = Habits { compared: used, notes: [[1.0; 8], [2.0; 8]], respellings: 5.0 };
        let mut workload = Workload { habits, ..Workload::default() };
        workload.tools.insert("one".into(), ToolUse { offered: 90.0, by_exposure, ..ToolUse::default() });
        workload
    }

    fn statistics() -> Statistics {
        let agents = vec![AgentWorkload { agent: Digest::of("agent"), workload: workload(30.0) }];
        let mut statistics = Statistics { all: workload(20.0), agents, ..Statistics::default() };
        statistics.prompts.add(&[Digest::of("preamble"), Digest::of("whole")], Time(7));
        statistics
    }

    #[test]
    fn format_2_is_written_and_comes_back_as_it_was() {
        let bytes = statistics().encode();
        assert_eq!(bytes[0], 2);
        assert_eq!(format!("{:?}", Statistics::decode(&bytes).unwrap()), format!("{:?}", statistics()));
    }

    #[test]
    fn format_1_is_read_with_no_use_by_exposure() {
        let bytes = write(1, &statistics_v1::StatisticsRecord::from(&statistics()));
        let tool = &Statistics::decode(&bytes).unwrap().all.tools["one"];
        assert_eq!((tool.offered, tool.by_exposure), (90.0, UseByExposure::default()));
    }
}
