//! `warmfront plan`.

use std::process::ExitCode;

use super::ledgers::{LedgerArguments, RangeArguments};
use crate::ledger::capacity::Growth;
use crate::view;

/// The arguments of `warmfront plan`.
#[derive(clap::Args)]
pub struct PlanArguments {
    #[command(flatten)]
    ledgers: LedgerArguments,
    #[command(flatten)]
    range: RangeArguments,
    /// Plan for this many times the traffic
    #[arg(long, value_name = "TIMES", default_value = "1")]
    growth: Growth,
}

pub fn run(arguments: &PlanArguments) -> anyhow::Result<ExitCode> {
    let range = arguments.range.minutes()?;
    let plan = arguments.ledgers.open()?.plan(range, arguments.growth)?;
    arguments.ledgers.print(&plan, view::plan_text)?;
    Ok(ExitCode::SUCCESS)
}
