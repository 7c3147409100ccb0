//! Memory and long runs. `WARMFRONT_BINARY` names the release build to measure.

mod keep_warm_savings;
mod memory;
mod soak;

use crate::harness::*;

/// Like [`proxy_with`], for the release build.
fn release_with(config: &str) -> Matrix {
    let binary = std::env::var_os("WARMFRONT_BINARY").expect("WARMFRONT_BINARY names a release build");
    let mut matrix = proxy_with(config);
    matrix.launch = Launch::new(binary).config(config);
    matrix
}

/// `VmRSS` is the resident memory now, and `VmHWM` its peak.
fn megabytes(proxy: &Proxy, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}
