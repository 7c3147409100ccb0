//! `warmfront report`, and the arguments that it shares with the other commands that read ledgers.

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use crate::base::time::Time;
use crate::config::default_state;
use crate::ledger::report::period::{Minute, parse_range};
use crate::store::ledger::{FILE_NAME, Ledgers};
use crate::telemetry::LEDGER_DELAY;
use crate::view;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub reading: Reading,
    /// The range's start: a time ago such as 24h or 7d, or a date or time in UTC [default: the first request]
    #[arg(long, visible_alias = "from", value_name = "TIME")]
    since: Option<String>,
    /// The range's end, in the same forms [default: the last request]
    #[arg(long, visible_alias = "to", value_name = "TIME")]
    until: Option<String>,
}

#[derive(clap::Args)]
pub struct Reading {
    /// A proxy's state folder, or a copy of its ledger.db; repeat it for a fleet [default: your user's data folder]
    #[arg(long, value_name = "DIR")]
    state: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let range = arguments.range()?;
    arguments.reading.print(&arguments.reading.open()?.report(range)?, view::report_text)
}

impl Arguments {
    pub fn range(&self) -> anyhow::Result<Range<Minute>> {
        parse_range(self.since.as_deref(), self.until.as_deref(), Time::now()).map_err(anyhow::Error::msg)
    }
}

impl Reading {
    pub fn open(&self) -> anyhow::Result<Ledgers> {
        let folders = if self.state.is_empty() { &[default_state()] } else { &self.state[..] };
        // A running proxy writes in batches. A script that asks right after a reply expects to find that request.
        if folders.iter().any(|folder| folder.join(format!("{FILE_NAME}-wal")).exists()) {
            std::thread::sleep(LEDGER_DELAY * 3 / 2);
        }
        Ledgers::open(folders)
    }

    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<ExitCode> {
        super::print(if self.json { serde_json::to_string_pretty(answer)? + "\n" } else { text(answer) })?;
        Ok(ExitCode::SUCCESS)
    }
}
