//! `warmfront serve`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::config::{LogFormat, Source};

/// Loads the config, and runs the proxy until it is told to stop.
pub fn run(source: Source) -> anyhow::Result<ExitCode> {
    let config = source.load()?;
    start_logging(config.server.log_format)?;
    for mistake in config.likely_mistakes() {
        tracing::warn!("{mistake}");
    }
    crate::server::serve(source, config)?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging(format: LogFormat) -> anyhow::Result<()> {
    let requested = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Below WARN, the HTTP, TLS and Redis libraries log frames and headers, which can hold keys and prompts.
    // So RUST_LOG can turn up only our own logging.
    let ceiling = Targets::new().with_target("warmfront", LevelFilter::TRACE).with_default(LevelFilter::WARN);
    // By default a failed write is reported with `eprintln!`, which panics when standard error is what failed.
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(lines).with(requested).with(ceiling).try_init()?)
}
