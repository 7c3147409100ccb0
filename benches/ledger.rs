//! How long `report`, `plan` and the status page take on a million requests, and in how much memory. Linux only.
//!
//!     cargo bench --bench ledger
//!
//! It fails past a second or 100 MB. `WARMFRONT_BIN` names another binary to measure.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/operations/traffic.rs"]
mod traffic;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use traffic::{DAY, MINUTE};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::config::Config;
use warmfront::ledger::row::Row;
use warmfront::telemetry::Telemetry;

const ROWS: u64 = 1_000_000;
const ROWS_PER_BATCH: u64 = 10_000;
const TOOLS: usize = 200;
const MAX_TIME: Duration = Duration::from_secs(1);
const MAX_KILOBYTES: u64 = 100_000;
const COMMANDS: [&str; 4] = ["report", "report --since 28d11h7m --until 29m", "plan", "plan --growth 3"];
const SCENARIOS: [Scenario; 3] = [
    Scenario { name: "A month, 8 models, 50 tenants", span: 29 * DAY, models: 8, tenants: 50 },
    Scenario { name: "A month, 100 models, 100,000 tenants", span: 29 * DAY, models: 100, tenants: 100_000 },
    Scenario { name: "Five minutes, 2 models, 5 tenants", span: 5 * MINUTE, models: 2, tenants: 5 },
];

/// How the million requests are spread.
struct Scenario {
    name: &'static str,
    /// In milliseconds.
    span: u64,
    models: u64,
    tenants: u64,
}

/// What one answer took.
struct Measurement {
    time: Duration,
    peak_kilobytes: u64,
}

fn main() -> anyhow::Result<()> {
    let binary = env::var("WARMFRONT_BIN").unwrap_or(env!("CARGO_BIN_EXE_warmfront").into());
    let mut measurements = Vec::new();
    for scenario in SCENARIOS {
        let folder = tempfile::tempdir()?;
        let micros_per_row = fill_ledger(folder.path(), &scenario)?.as_secs_f64() * 1e6 / ROWS as f64;
        let megabytes = fs::metadata(folder.path().join("ledger.db"))?.len() >> 20;
        println!("{}: {micros_per_row:.1} µs to record a row, {megabytes} MB", scenario.name);
        for command in COMMANDS {
            let measurement = measure_command(&binary, folder.path(), command)?;
            measurement.print(command);
            measurements.push(measurement);
        }
        let measurement = measure_page(&binary, folder.path())?;
        measurement.print("page");
        measurements.push(measurement);
    }
    ensure!(measurements.iter().all(Measurement::is_within_bounds), "an answer took over a second or 100 MB");
    Ok(())
}

impl Measurement {
    fn print(&self, label: &str) {
        println!("  {label:<40} {:>4} ms {:>4} MB", self.time.as_millis(), self.peak_kilobytes >> 10);
    }

    fn is_within_bounds(&self) -> bool {
        self.time < MAX_TIME && self.peak_kilobytes < MAX_KILOBYTES
    }
}

/// Records the scenario's requests. Returns the time spent on metrics, rows, summaries and the catalog.
fn fill_ledger(folder: &Path, scenario: &Scenario) -> anyhow::Result<Duration> {
    let telemetry = Telemetry::open(&Config { state: folder.into(), ..Config::default() })?;
    let names: Vec<_> = (0..TOOLS).map(|tool| format!("server{}__get_record_{tool}", tool / 10)).collect();
    let schemas: Vec<_> = names.iter().map(|name| (name.as_str(), r#"{"type":"object"}"#)).collect();
    let offer = traffic::offer(&schemas);
    let start = Time::now().0 - scenario.span - 40 * MINUTE;
    let batches = ROWS / ROWS_PER_BATCH;
    let batch_span = scenario.span / batches;

    let mut spent = Duration::ZERO;
    for batch in 0..batches {
        // A conversation has three turns on average, so this many give more than enough rows.
        let conversations = ROWS_PER_BATCH * 2 / 5;
        let mut rows = traffic::simulate(batch, start + batch * batch_span, batch_span, conversations, 5);
        rows.truncate(ROWS_PER_BATCH as usize);
        for (turn, row) in rows.iter_mut().enumerate() {
            row.conversation = row.conversation.then(Digest::of(batch.to_le_bytes()));
            let tenant = assign_tenant_and_model(row, scenario);
            if row.opens && tenant < 50 {
                row.offer = Some(offer.clone());
            }
            // The first tools are called most, as in real traffic.
            row.calls = vec![traffic::call(&offer.tools[turn % TOOLS * (turn % 7) / 7])];
        }
        let began = Instant::now();
        for row in rows {
            telemetry.record(row);
        }
        telemetry.flush();
        spent += began.elapsed();
    }
    Ok(spent)
}

/// Picks them by the conversation's hash, so that all its turns agree. Returns the tenant's number.
fn assign_tenant_and_model(row: &mut Row, scenario: &Scenario) -> u64 {
    let hash = u128::from_le_bytes(row.conversation.0);
    let tenant = hash as u64 % scenario.tenants;
    let model = (hash >> 64) as u64 % scenario.models;
    row.tenant = format!("tenant-{tenant}").into();
    row.model = format!("model-{model}").into();
    tenant
}

fn measure_command(binary: &str, folder: &Path, command: &str) -> anyhow::Result<Measurement> {
    let began = Instant::now();
    let mut child =
        Command::new(binary).args(command.split(' ')).arg("--state").arg(folder).stdout(Stdio::null()).spawn()?;
    let mut peak_kilobytes = 0;
    while child.try_wait()?.is_none() {
        peak_kilobytes = read_peak_kilobytes(&child).unwrap_or(peak_kilobytes);
        thread::sleep(Duration::from_millis(1));
    }
    ensure!(child.wait()?.success(), "{command} failed");
    Ok(Measurement { time: began.elapsed(), peak_kilobytes })
}

fn measure_page(binary: &str, folder: &Path) -> anyhow::Result<Measurement> {
    let flags = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", "anthropic=http://127.0.0.1:0"];
    let mut proxy = Command::new(binary).args(flags).arg("--state").arg(folder).stdout(Stdio::piped()).spawn()?;
    let measurement = fetch_page(&mut proxy);
    proxy.kill()?;
    proxy.wait()?;
    measurement
}

fn fetch_page(proxy: &mut Child) -> anyhow::Result<Measurement> {
    let address = read_admin_address(proxy)?;
    let began = Instant::now();
    let mut socket = TcpStream::connect(address)?;
    socket.write_all(b"GET /?since=all HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    ensure!(reply.contains("1,000,000 requests"), "the page does not show the whole ledger");
    Ok(Measurement { time: began.elapsed(), peak_kilobytes: read_peak_kilobytes(proxy).context("no memory figure")? })
}

/// Waits for the banner that the proxy prints when it has started.
fn read_admin_address(proxy: &mut Child) -> anyhow::Result<String> {
    for line in BufReader::new(proxy.stdout.as_mut().context("no stdout")?).lines() {
        if let Some((_, address)) = line?.split_once("metrics: http://") {
            return Ok(address.to_owned());
        }
    }
    anyhow::bail!("the proxy did not start")
}

fn read_peak_kilobytes(process: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    let (_, rest) = status.split_once("VmHWM:")?;
    rest.split_whitespace().next()?.parse().ok()
}
