//! Replays the fuzzer's seeds and findings, and a seeded batch of mutations of them.

#[path = "../fuzz/invariants.rs"]
mod invariants;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn holds(target: &str, invariant: fn(&[u8])) {
    let mut random = StdRng::seed_from_u64(1);
    let folder = format!("{}/tests/fuzz/cases/{target}", env!("CARGO_MANIFEST_DIR"));
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    for case in paths.iter().map(|path| std::fs::read(path).unwrap()) {
        invariant(&case);
        for _ in 0..150 {
            let [at, from] = [(); 2].map(|()| random.random_range(0..case.len()));
            let [cut, copied] = [(); 2].map(|()| random.random_range(0..24));
            let piece = &case[from..(from + copied).min(case.len())];
            invariant(&[&case[..at], piece, &case[(at + cut).min(case.len())..]].concat());
        }
    }
}

#[test]
fn the_json_indexer_agrees_with_serde() {
    holds("json", invariants::json);
}

#[test]
fn chunking_changes_no_event() {
    holds("sse", invariants::sse);
}

#[test]
fn no_exchange_panics_or_sends_malformed_json() {
    holds("exchange", invariants::exchange);
}
