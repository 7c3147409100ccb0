//! `warmfront report`.

use std::process::ExitCode;

use super::ledgers::{LedgerArguments, RangeArguments};
use crate::ledger::report::breakdown::Dimensions;
use crate::view;

/// The arguments of `warmfront report`.
#[derive(clap::Args)]
pub struct ReportArguments {
    #[command(flatten)]
    ledgers: LedgerArguments,
    #[command(flatten)]
    range: RangeArguments,
    /// Print the bill as one table, by any of day (in UTC), tenant, agent and model, with commas between them
    #[arg(long, value_name = "COLUMNS")]
    by: Option<Dimensions>,
    /// Print that table as CSV; without --by, it is by day,tenant,agent,model
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn run(arguments: &ReportArguments) -> anyhow::Result<ExitCode> {
    let range = arguments.range.minutes()?;
    let ledgers = arguments.ledgers.open()?;
    if arguments.csv {
        let by = arguments.by.clone().unwrap_or_else(Dimensions::all);
        super::print(view::breakdown::csv(&ledgers.breakdown(range, by)?)?)?;
    } else if let Some(by) = &arguments.by {
        arguments.ledgers.print(&ledgers.breakdown(range, by.clone())?, view::breakdown::text)?;
    } else {
        arguments.ledgers.print(&ledgers.report(range)?, view::report_text)?;
    }
    Ok(ExitCode::SUCCESS)
}
