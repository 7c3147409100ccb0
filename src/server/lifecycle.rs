//! Start, signals, reload and shutdown.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use super::listener::{self, Workers};
use super::{Proxy, Settings};
use crate::config::{Config, Source, UpstreamKind};

/// Runs until SIGTERM or SIGINT.
pub fn serve(source: Source, config: Config) -> anyhow::Result<()> {
    // A panic's message can quote a prompt.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "a bug ended one request")
    }));
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(source, config));
    runtime.shutdown_background();
    outcome
}

async fn run(source: Source, config: Config) -> anyhow::Result<()> {
    let [mut terminate, mut interrupt, mut hangup] =
        [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    let proxy = Proxy::open(config).await?;
    let config = proxy.settings.load().config.clone();
    let admin = listener::bind(config.admin)
        .with_context(|| format!("cannot listen on {}; choose another with --admin", config.admin))?;
    let main = listener::bind(config.listen)
        .with_context(|| format!("cannot listen on {}; choose another with --listen", config.listen))?;
    let mut workers = Workers::start(&proxy, &config)?;
    proxy.admin.set_store_up(proxy.store.is_up());
    proxy.admin.set_ready(true);
    // Nobody reading standard output is no reason to stop.
    let _ = std::io::stdout().write_all(banner(&config, main.local_addr()?, admin.local_addr()?).as_bytes());
    tokio::spawn(listener::serve_admin(admin, proxy.clone()));
    tokio::spawn(tend(proxy.clone()));
    loop {
        tokio::select! {
            stream = listener::accept(&main) => workers.hand_over(stream),
            _ = hangup.recv() => reload(&proxy, &source, &config),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    proxy.admin.set_ready(false);
    drop(main);
    tracing::info!("finishing open requests; a second signal ends them now");
    tokio::select! {
        () = workers.drain() => {}
        () = tokio::time::sleep(proxy.settings.load().config.limits.shutdown_timeout) => tracing::warn!("limits.shutdown_timeout has passed"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    workers.stop().await;
    proxy.learning.flush().await;
    proxy.store.flush().await;
    proxy.admin.flush();
    Ok(())
}

fn reload(proxy: &Proxy, source: &Source, at_start: &Config) {
    match source.load().map_err(anyhow::Error::from).and_then(Settings::new) {
        Ok(settings) => {
            let config = settings.config.clone();
            proxy.settings.store(Arc::new(settings));
            match at_start.needing_restart(&config).join(", ") {
                keys if keys.is_empty() => tracing::info!("reloaded the settings"),
                keys => tracing::warn!("reloaded the settings, but these change only with a restart: {keys}"),
            }
            proxy.admin.reloaded(Some(&config));
        }
        Err(error) => {
            tracing::error!("kept the old settings: {error:#}");
            proxy.admin.reloaded(None);
        }
    }
}

/// The work that no request asks for.
async fn tend(proxy: Arc<Proxy>) {
    let mut was_up = proxy.store.is_up();
    for tick in 1_u64.. {
        tokio::time::sleep(TICK).await;
        let is_up = proxy.store.is_up();
        if is_up && (!was_up || tick % TICKS_PER_ROUND == 0) {
            proxy.secret.agree().await;
        }
        if tick % TICKS_PER_ROUND == 0 {
            proxy.settings.load().pools.iter().for_each(|pool| pool.sweep());
        }
        was_up = is_up;
        proxy.admin.set_store_up(is_up);
        super::warm::renew_due(&proxy);
    }
}

fn banner(config: &Config, listen: SocketAddr, admin: SocketAddr) -> String {
    let origin = format!("{}://{listen}", if config.server.tls.is_some() { "https" } else { "http" });
    let mut text = format!(
        "warmfront is listening on {origin}\nStatus page and metrics: http://{admin}\n\nPoint your client at it:\n"
    );
    for upstream in &config.upstreams {
        let (variable, version) =
            if upstream.kind == UpstreamKind::Anthropic { ("ANTHROPIC", "") } else { ("OPENAI", "/v1") };
        let prefix = upstream.prefix.as_deref().unwrap_or_default();
        text += &format!("  export {variable}_BASE_URL={origin}{prefix}{version}  # {}\n", upstream.url);
    }
    text
}

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_ROUND: u64 = 20;
