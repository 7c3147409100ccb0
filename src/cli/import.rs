//! `warmfront import`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::config::{LEDGER_VARIABLE, PostgresUrl, default_state};
use crate::store::ledger::{Imported, Ledger};

/// The arguments of `warmfront import`.
#[derive(clap::Args)]
pub struct ImportArguments {
    /// State folders, or copies of their ledger.db [default: your user's data folder]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as a PATH
    #[arg(long, value_name = "DIR")]
    state: Vec<PathBuf>,
    /// The PostgreSQL database to add them to
    #[arg(long, value_name = "URL", env = LEDGER_VARIABLE, hide_env_values = true)]
    ledger: Option<String>,
}

pub fn run(arguments: &ImportArguments) -> anyhow::Result<ExitCode> {
    let url = PostgresUrl::from_flag(arguments.ledger.as_deref())?
        .with_context(|| format!("name the PostgreSQL database with --ledger or {LEDGER_VARIABLE}"))?;
    let mut paths = [&arguments.paths[..], &arguments.state[..]].concat();
    if paths.is_empty() {
        paths.push(default_state());
    }
    let mut ledger = Ledger::connect(&url).with_context(|| format!("cannot write the ledger {url}"))?;
    for path in paths {
        let Imported { new_rows, known_rows, days } = ledger.import(&path)?;
        let mut line = format!("{}: {new_rows} new, {known_rows} already counted", path.display());
        if days > 0 {
            line += &format!(", and the totals of older days: {days}");
        }
        super::print(line + "\n")?;
    }
    Ok(ExitCode::SUCCESS)
}
