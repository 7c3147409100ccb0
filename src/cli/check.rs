//! `warmfront check`.

use std::process::ExitCode;

use super::print;
use crate::config::Source;

/// Reads the settings, and every file that they name, as `serve` would. It opens no port, connection or store.
pub fn run(source: &Source) -> anyhow::Result<ExitCode> {
    let config = source.load()?;
    for mistake in config.likely_mistakes() {
        eprintln!("warning: {mistake}");
    }
    crate::server::check(config)?;
    print("The settings are valid.\n")?;
    Ok(ExitCode::SUCCESS)
}
