//! `warmfront plan`.

use std::process::ExitCode;

use super::report;
use crate::ledger::capacity::Growth;
use crate::view;

#[derive(clap::Args)]
#[group(id = "plan")]
pub struct Arguments {
    #[command(flatten)]
    scope: report::Arguments,
    /// CapacityPlan for this many times the traffic
    #[arg(long, value_name = "TIMES", default_value = "1")]
    growth: Growth,
}

pub fn run(Arguments { scope, growth }: &Arguments) -> anyhow::Result<ExitCode> {
    let range = scope.range()?;
    scope.reading.print(&scope.reading.open()?.plan(range, *growth)?, view::plan_text)
}
