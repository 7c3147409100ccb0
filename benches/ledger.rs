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
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use traffic::{DAY, MINUTE};
use warmfront::base::digest::Digest;
use warmfront::base::time::Time;
use warmfront::config::Config;
use warmfront::telemetry::Telemetry;

struct Shape {
    name: &'static str,
    span: u64,
    models: u64,
    tenants: u64,
}

fn main() -> anyhow::Result<()> {
    let binary = env::var("WARMFRONT_BIN").unwrap_or(env!("CARGO_BIN_EXE_warmfront").into());
    let mut within_bounds = true;
    for shape in SHAPES {
        let folder = tempfile::tempdir()?;
        let filled = fill(folder.path(), &shape)?;
        let megabytes = fs::metadata(folder.path().join("ledger.db"))?.len() >> 20;
        println!("{}: {:.1} µs to record a row, {megabytes} MB", shape.name, filled.as_secs_f64() * 1e6 / ROWS as f64);
        for job in ["report", "report --since 28d11h7m --until 29m", "plan", "plan --growth 3", "page"] {
            let (time, kilobytes) =
                if job == "page" { page(&binary, folder.path()) } else { command(&binary, folder.path(), job) }?;
            println!("  {job:<40} {:>4} ms {:>4} MB", time.as_millis(), kilobytes >> 10);
            within_bounds &= time < Duration::from_secs(1) && kilobytes < 100_000;
        }
    }
    ensure!(within_bounds, "an answer took over a second or 100 MB");
    Ok(())
}

/// Returns the time spent on metrics, rows, summaries and the catalog.
fn fill(folder: &Path, shape: &Shape) -> anyhow::Result<Duration> {
    let admin = Telemetry::open(&Config { state: folder.into(), ..Config::default() })?;
    let names: Vec<_> = (0..200).map(|tool| format!("server{}__get_record_{tool}", tool / 10)).collect();
    let tools = traffic::offer(&names.iter().map(|name| (name.as_str(), r#"{"type":"object"}"#)).collect::<Vec<_>>());
    let (start, slice, mut spent) =
        (Time::now().0 - shape.span - 40 * MINUTE, shape.span / (ROWS / BATCH), Duration::ZERO);
    for batch in 0..ROWS / BATCH {
        let mut rows = traffic::simulate(batch, start + batch * slice, slice, BATCH * 2 / 5, 5);
        rows.truncate(BATCH as usize);
        for (turn, row) in rows.iter_mut().enumerate() {
            row.conversation = row.conversation.then(Digest::of(batch.to_le_bytes()));
            let pick = u128::from_le_bytes(row.conversation.0);
            let tenant = pick as u64 % shape.tenants;
            row.tenant = format!("tenant-{tenant}").into();
            row.model = format!("model-{}", (pick >> 64) as u64 % shape.models).into();
            row.offer = (row.opens && tenant < 50).then(|| tools.clone());
            row.calls = vec![traffic::call(&tools.tools[turn % 200 * (turn % 7) / 7])];
        }
        let began = Instant::now();
        rows.into_iter().for_each(|row| admin.record(row));
        admin.flush();
        spent += began.elapsed();
    }
    Ok(spent)
}

fn command(binary: &str, folder: &Path, job: &str) -> anyhow::Result<(Duration, u64)> {
    let began = Instant::now();
    let mut child =
        Command::new(binary).args(job.split(' ')).arg("--state").arg(folder).stdout(Stdio::null()).spawn()?;
    let mut kilobytes = 0;
    while child.try_wait()?.is_none() {
        kilobytes = peak_kilobytes(child.id()).unwrap_or(kilobytes);
        thread::sleep(Duration::from_millis(1));
    }
    ensure!(child.wait()?.success(), "{job} failed");
    Ok((began.elapsed(), kilobytes))
}

fn page(binary: &str, folder: &Path) -> anyhow::Result<(Duration, u64)> {
    let flags = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", "anthropic=http://127.0.0.1:0"];
    let mut child = Command::new(binary).args(flags).arg("--state").arg(folder).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
    let mut fetch = || {
        let address = lines.find_map(|line| Some(line.ok()?.split_once("metrics: http://")?.1.to_owned()));
        let (began, mut reply) = (Instant::now(), String::new());
        let mut socket = TcpStream::connect(address.context("the proxy did not start")?)?;
        socket.write_all(b"GET /?since=all HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
        socket.read_to_string(&mut reply)?;
        ensure!(reply.contains("1,000,000 requests"), "the page does not show the whole ledger");
        Ok((began.elapsed(), peak_kilobytes(child.id()).context("no memory figure")?))
    };
    let measured = fetch();
    child.kill()?;
    child.wait()?;
    measured
}

fn peak_kilobytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

const ROWS: u64 = 1_000_000;
const BATCH: u64 = 10_000;
const SHAPES: [Shape; 3] = [
    Shape { name: "A month, 8 models, 50 tenants", span: 29 * DAY, models: 8, tenants: 50 },
    Shape { name: "A month, 100 models, 100,000 tenants", span: 29 * DAY, models: 100, tenants: 100_000 },
    Shape { name: "Five minutes, 2 models, 5 tenants", span: 5 * MINUTE, models: 2, tenants: 5 },
];
