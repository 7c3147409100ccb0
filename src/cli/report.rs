//! `warmfront report`.

use std::process::ExitCode;

use super::ledgers::{LedgerArguments, RangeArguments};
use crate::view;

/// The arguments of `warmfront report`.
#[derive(clap::Args)]
pub struct ReportArguments {
    #[command(flatten)]
    ledgers: LedgerArguments,
    #[command(flatten)]
    range: RangeArguments,
}

pub fn run(arguments: &ReportArguments) -> anyhow::Result<ExitCode> {
    let range = arguments.range.minutes()?;
    let report = arguments.ledgers.open()?.report(range)?;
    arguments.ledgers.print(&report, view::report_text)?;
    Ok(ExitCode::SUCCESS)
}
