//! `warmfront serve`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::config::{Config, LogFormat, Source};

pub fn run(source: Source) -> anyhow::Result<ExitCode> {
    let config = source.load()?;
    start_logging(config.server.log_format)?;
    warn_of_likely_slips(&config);
    crate::server::serve(source, config)?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging(format: LogFormat) -> anyhow::Result<()> {
    let asked = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Below WARN, the HTTP, TLS and Redis libraries log frames and headers, so RUST_LOG cannot reach that far.
    let safe = Targets::new().with_target("warmfront", LevelFilter::TRACE).with_default(LevelFilter::WARN);
    // By default a failed write is reported with `eprintln!`, which panics when standard error is what failed.
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(lines).with(asked).with(safe).try_init()?)
}

/// Settings that are valid, but seldom what was meant.
fn warn_of_likely_slips(config: &Config) {
    for upstream in config.upstreams.iter().filter(|upstream| upstream.url.path().ends_with("/v1")) {
        tracing::warn!(upstream = %upstream.name, "the URL ends in /v1, and a client's /v1/... is added after that");
    }
    if !config.admin.ip().is_loopback() && config.server.admin_token.is_none() {
        tracing::warn!("the admin port is open to the network with no token; set WARMFRONT_ADMIN_TOKEN");
    }
}
