//! How long `report`, `plan` and the status page take on a large ledger, and in how much memory. Linux only.
//!
//!     cargo bench --bench ledger                     a million requests in SQLite; fails past a second or 100 MB
//!     cargo bench --bench ledger -- postgres [ROWS]  ten million in PostgreSQL; fails if a report takes two seconds
//!
//! `WARMFRONT_BIN` names another binary to measure.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/postgres.rs"]
mod postgres;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/operations/traffic.rs"]
mod traffic;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use postgres::Postgres;
use traffic::{DAY, MINUTE};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::config::Config;
use warmfront::ledger::row::{Offer, Row};
use warmfront::store::ledger::Ledger;
use warmfront::telemetry::Telemetry;

const ROWS: u64 = 1_000_000;
const POSTGRES_ROWS: u64 = 10_000_000;
const ROWS_PER_BATCH: u64 = 10_000;
const TOOLS: usize = 200;
const MAX_TIME: Duration = Duration::from_secs(1);
const MAX_POSTGRES_REPORT_TIME: Duration = Duration::from_secs(2);
const MAX_KILOBYTES: u64 = 100_000;
const COMMANDS: [&str; 4] = ["report", "report --since 28d11h7m --until 29m", "plan", "plan --growth 3"];
const SCENARIOS: [Scenario; 3] = [
    Scenario { name: "A month, 8 models, 50 tenants", span: 29 * DAY, models: 8, tenants: 50 },
    Scenario { name: "A month, 100 models, 100,000 tenants", span: 29 * DAY, models: 100, tenants: 100_000 },
    Scenario { name: "Five minutes, 2 models, 5 tenants", span: 5 * MINUTE, models: 2, tenants: 5 },
];

/// How the requests are spread.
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
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [] => measure_sqlite(&binary),
        [word] if word == "postgres" => measure_postgres(&binary, POSTGRES_ROWS),
        [word, rows] if word == "postgres" => measure_postgres(&binary, rows.parse()?),
        _ => anyhow::bail!("expected no arguments, or `postgres [ROWS]`"),
    }
}

fn measure_sqlite(binary: &str) -> anyhow::Result<()> {
    let mut measurements = Vec::new();
    for scenario in SCENARIOS {
        let folder = tempfile::tempdir()?;
        let micros_per_row = fill_ledger(folder.path(), &scenario)?.as_secs_f64() * 1e6 / ROWS as f64;
        let megabytes = fs::metadata(folder.path().join("ledger.db"))?.len() >> 20;
        println!("{}: {micros_per_row:.1} µs to record a row, {megabytes} MB", scenario.name);
        measurements.extend(measure_answers(binary, &["--state", &folder.path().to_string_lossy()], ROWS)?);
    }
    ensure!(measurements.iter().all(Measurement::is_within_bounds), "an answer took over a second or 100 MB");
    Ok(())
}

fn measure_postgres(binary: &str, rows: u64) -> anyhow::Result<()> {
    ensure!(rows > 0 && rows.is_multiple_of(ROWS_PER_BATCH), "ROWS must be a multiple of {ROWS_PER_BATCH}");
    let postgres = Postgres::create();
    // These only make the filling quicker.
    postgres.configure("full_page_writes = off\nwal_level = minimal\nmax_wal_senders = 0\nautovacuum = off");
    postgres.resume();
    let began = Instant::now();
    fill_postgres(&postgres, &SCENARIOS[0], rows)?;
    let size = postgres.ask("SELECT pg_size_pretty(pg_database_size('postgres'))");
    println!("{}: {rows} rows in {} s, {size}", SCENARIOS[0].name, began.elapsed().as_secs());

    let folder = tempfile::tempdir()?;
    let flags = ["--ledger", &postgres.url(), "--state", &folder.path().to_string_lossy()];
    for (command, measurement) in COMMANDS.iter().zip(measure_answers(binary, &flags, rows)?) {
        ensure!(!command.starts_with("report") || measurement.time < MAX_POSTGRES_REPORT_TIME, "{command} was slow");
    }
    Ok(())
}

/// Measures each of [`COMMANDS`] and then the page, on the ledger that `flags` name.
fn measure_answers(binary: &str, flags: &[&str], rows: u64) -> anyhow::Result<Vec<Measurement>> {
    let mut measurements = Vec::new();
    for command in COMMANDS {
        let measurement = measure_command(binary, flags, command)?;
        measurement.print(command);
        measurements.push(measurement);
    }
    let measurement = measure_page(binary, flags, rows)?;
    measurement.print("page");
    measurements.push(measurement);
    Ok(measurements)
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
    let mut spent = Duration::ZERO;
    for rows in batches(scenario, ROWS) {
        let began = Instant::now();
        for row in rows {
            telemetry.record(row);
        }
        telemetry.flush();
        spent += began.elapsed();
    }
    Ok(spent)
}

/// Writes straight to the ledger, without the metrics, while another thread makes up the next rows.
fn fill_postgres(postgres: &Postgres, scenario: &'static Scenario, rows: u64) -> anyhow::Result<()> {
    let mut ledger = Ledger::connect(&postgres.url().parse().map_err(anyhow::Error::msg)?)?;
    let (sender, receiver) = mpsc::sync_channel(2);
    thread::spawn(move || batches(scenario, rows).try_for_each(|batch| sender.send(batch)));
    for batch in receiver {
        ledger.append(&batch)?;
        ledger.catalog(&batch, &[])?;
        ledger.roll_up()?;
    }
    while ledger.review()? > 0 {}
    Ok(())
}

/// This many of the scenario's requests, in the order of time.
fn batches(scenario: &Scenario, rows: u64) -> impl Iterator<Item = Vec<Row>> {
    let names: Vec<_> = (0..TOOLS).map(|tool| format!("server{}__get_record_{tool}", tool / 10)).collect();
    let schemas: Vec<_> = names.iter().map(|name| (name.as_str(), r#"{"type":"object"}"#)).collect();
    let offer = traffic::offer(&schemas);
    let start = Time::now().0 - scenario.span - 40 * MINUTE;
    let count = rows / ROWS_PER_BATCH;
    let span = scenario.span / count;
    (0..count).map(move |number| batch(scenario, &offer, number, start + number * span, span))
}

fn batch(scenario: &Scenario, offer: &Arc<Offer>, number: u64, start: u64, span: u64) -> Vec<Row> {
    // A conversation has three turns on average, so this many give more than enough rows.
    let conversations = ROWS_PER_BATCH * 2 / 5;
    let mut rows = traffic::simulate(number, start, span, conversations, 5);
    rows.truncate(ROWS_PER_BATCH as usize);
    for (turn, row) in rows.iter_mut().enumerate() {
        row.conversation = row.conversation.then(Digest::of(number.to_le_bytes()));
        let tenant = assign_tenant_and_model(row, scenario);
        if row.opens && tenant < 50 {
            row.offer = Some(offer.clone());
        }
        // The first tools are called most, as in real traffic.
        row.calls = vec![traffic::call(&offer.tools[turn % TOOLS * (turn % 7) / 7])];
    }
    rows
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

fn measure_command(binary: &str, flags: &[&str], command: &str) -> anyhow::Result<Measurement> {
    let began = Instant::now();
    let mut child = Command::new(binary).args(command.split(' ')).args(flags).stdout(Stdio::null()).spawn()?;
    let mut peak_kilobytes = 0;
    while child.try_wait()?.is_none() {
        peak_kilobytes = read_peak_kilobytes(&child).unwrap_or(peak_kilobytes);
        thread::sleep(Duration::from_millis(1));
    }
    ensure!(child.wait()?.success(), "{command} failed");
    Ok(Measurement { time: began.elapsed(), peak_kilobytes })
}

fn measure_page(binary: &str, flags: &[&str], rows: u64) -> anyhow::Result<Measurement> {
    let ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", "anthropic=http://127.0.0.1:0"];
    let mut proxy = Command::new(binary).args(ports).args(flags).stdout(Stdio::piped()).spawn()?;
    let measurement = fetch_page(&mut proxy, rows);
    proxy.kill()?;
    proxy.wait()?;
    measurement
}

fn fetch_page(proxy: &mut Child, rows: u64) -> anyhow::Result<Measurement> {
    let address = read_admin_address(proxy)?;
    let began = Instant::now();
    let mut socket = TcpStream::connect(address)?;
    socket.write_all(b"GET /?since=all HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply)?;
    ensure!(reply.replace(',', "").contains(&format!("{rows} requests")), "the page does not show the whole ledger");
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
