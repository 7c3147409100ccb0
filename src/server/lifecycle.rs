//! The main thread: start, signals, reload, background work and shutdown.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::listener::{self, Workers};
use super::{Proxy, Settings, collector, offload, warm};
use crate::admin::{AdminPort, ClientSetup};
use crate::base::time::Time;
use crate::config::{Config, LogTarget, Source};

/// How often the main thread looks for background work.
const TICK: Duration = Duration::from_millis(100);
/// How often, in ticks, this replica checks that it has the same secret as the others.
const TICKS_PER_SECRET_CHECK: u64 = 20;

/// Runs the proxy until SIGTERM or SIGINT. On SIGHUP it loads its config from `source` again.
pub fn serve(source: Source, config: Config) -> anyhow::Result<()> {
    // A panic's message can quote a prompt, so only its location is logged.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "a bug ended one request")
    }));
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let runtime = offload::runtime()?;
    let outcome = runtime.block_on(run(source, config));
    runtime.shutdown_background();
    outcome
}

async fn run(source: Source, config: Config) -> anyhow::Result<()> {
    let mut stop_signals = StopSignals::listen()?;
    let mut reload_signal = signal(SignalKind::hangup())?;
    let proxy = Proxy::open(config).await?;
    collector::start_tracing(&proxy.telemetry);
    let config = proxy.settings.load().config.clone();
    let admin_listener = bind(config.admin, "--admin")?;
    let client_listener = bind(config.listen, "--listen")?;
    let mut workers = Workers::start(&proxy, &config)?;

    proxy.telemetry.set_store_up(proxy.store.is_up());
    proxy.telemetry.set_ready(true);
    let listen = client_listener.local_addr()?;
    let client_setup = ClientSetup::new(&config, listen);
    let banner = banner(&config, &client_setup, admin_listener.local_addr()?);
    print_banner(&banner, &config);
    let admin_port = Arc::new(AdminPort::new(&config, proxy.telemetry.clone()));
    admin_port.set_client_setup(client_setup);
    tokio::spawn(listener::serve_admin(admin_listener, admin_port.clone(), proxy.clone()));
    tokio::spawn(do_background_work(proxy.clone()));
    if proxy.store.is_shared() {
        let proxy = proxy.clone();
        tokio::spawn(async move { proxy.telemetry.share_dependents(&*proxy.store).await });
    }

    loop {
        tokio::select! {
            stream = listener::accept(&client_listener) => workers.hand_over(stream),
            _ = reload_signal.recv() => {
                reload(&proxy, &source, &config);
                admin_port.set_client_setup(ClientSetup::new(&proxy.settings.load().config, listen));
            }
            () = stop_signals.next() => break,
        }
    }
    proxy.telemetry.set_ready(false);
    drop(client_listener);
    shut_down(&proxy, workers, &mut stop_signals).await;
    Ok(())
}

/// `flag` is the one that sets this address, which the error suggests.
fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    listener::bind(address).with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// SIGTERM and SIGINT, which mean the same here.
struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Gives open requests time to finish, and then stores everything that is still in memory.
async fn shut_down(proxy: &Proxy, mut workers: Workers, stop_signals: &mut StopSignals) {
    tracing::info!("finishing open requests; a second signal ends them now");
    proxy.is_draining.send_replace(true);
    let shutdown_timeout = proxy.settings.load().config.limits.shutdown_timeout;
    tokio::select! {
        () = workers.drain() => {}
        () = tokio::time::sleep(shutdown_timeout) => tracing::warn!("limits.shutdown_timeout has passed"),
        () = stop_signals.next() => {}
    }
    workers.stop().await;
    proxy.learning.flush().await;
    proxy.store.flush().await;
    proxy.telemetry.close();
}

/// Replaces the settings, or keeps the old ones if the new ones are not valid.
fn reload(proxy: &Proxy, source: &Source, config_at_start: &Config) {
    let settings = match load_settings(source, config_at_start) {
        Ok(settings) => settings,
        Err(error) => {
            tracing::error!("kept the old settings: {error:#}");
            proxy.telemetry.reloaded(None);
            return;
        }
    };
    let config = settings.config.clone();
    proxy.settings.store(Arc::new(settings));
    let ignored_keys = config_at_start.needing_restart(&config).join(", ");
    if ignored_keys.is_empty() {
        tracing::info!("reloaded the settings");
    } else {
        tracing::warn!("reloaded the settings, but these change only with a restart: {ignored_keys}");
    }
    proxy.telemetry.reloaded(Some(&config));
}

fn load_settings(source: &Source, config_at_start: &Config) -> anyhow::Result<Settings> {
    let config = source.load()?;
    config.check_capture(config_at_start)?;
    config.check_signing(config_at_start)?;
    Settings::new(config)
}

/// Watches the store, keeps the replicas' secret in step, deletes an old capture, and starts keep-warm's renewals.
async fn do_background_work(proxy: Arc<Proxy>) {
    let mut store_was_up = proxy.store.is_up();
    for tick in 1_u64.. {
        tokio::time::sleep(TICK).await;
        let store_is_up = proxy.store.is_up();
        // A store that has just come back may have lost the secret, so that is checked at once.
        if store_is_up && (!store_was_up || tick % TICKS_PER_SECRET_CHECK == 0) {
            proxy.secret.agree().await;
        }
        store_was_up = store_is_up;
        proxy.telemetry.set_store_up(store_is_up);
        proxy.telemetry.set_evictions(proxy.store.pressure().evictions);
        proxy.telemetry.captures.expire(Time::now());
        warm::renew_due(&proxy);
    }
}

fn print_banner(banner: &str, config: &Config) {
    // Whoever reads the access log expects nothing but JSON.
    let is_stdout_taken = config.access_log == Some(LogTarget::StandardOutput);
    let output: &mut dyn Write = if is_stdout_taken { &mut io::stderr() } else { &mut io::stdout() };
    // The proxy must run even if nobody reads its output.
    let _ = output.write_all(banner.as_bytes());
}

/// The text printed at start, with the lines that point each provider's SDK at the proxy.
fn banner(config: &Config, setup: &ClientSetup, admin: SocketAddr) -> String {
    let origin = setup.origin(None);
    let mut text = format!(
        "warmfront is listening on {origin}\nStatus page and metrics: http://{admin}\n\nPoint your client at it:\n"
    );
    for (command, upstream) in setup.commands(None).iter().zip(&config.upstreams) {
        text += &format!("  {command}  # {}\n", upstream.url);
    }
    text
}
