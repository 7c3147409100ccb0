//! Reads values from a scrape of `/metrics`, in such a way that a misspelled or missing metric cannot pass for zero.

use std::{fs, sync::LazyLock};

/// One scrape of `/metrics`. Its methods take a metric's name without the prefix `warmfront_`.
#[derive(Clone, Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series that have this name and all of these labels. The test fails if there is none.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let Some(sum) = self.find(name, labels) else { panic!("no series of warmfront_{name} has {labels:?}") };
        sum
    }

    /// Like [`Metrics::sum`], for a counter whose series appears only once it has counted something.
    #[track_caller]
    pub fn sum_or_zero(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.find(name, labels).unwrap_or(0.0)
    }

    /// The sum, if any series matches. The test fails if none does and the manual does not know the names either.
    #[track_caller]
    pub fn find(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let mut sum = None;
        for line in self.0.lines() {
            if let Some(value) = value_if_matching(line, name, labels) {
                *sum.get_or_insert(0.0) += value;
            }
        }
        if sum.is_none() {
            assert!(is_documented(family(name)), "warmfront_{name} is not in docs/metrics.md");
            for (label, _) in labels {
                assert!(is_documented(label), "the label {label} is not in docs/metrics.md");
            }
        }
        sum
    }
}

fn value_if_matching(line: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let rest = line.strip_prefix("warmfront_")?.strip_prefix(name)?;
    if !rest.starts_with(['{', ' ']) {
        return None;
    }
    for (label, value) in labels {
        let pair = format!("{label}=\"{value}\"");
        if !rest.contains(&format!("{{{pair}")) && !rest.contains(&format!(",{pair}")) {
            return None;
        }
    }
    rest.rsplit(' ').next()?.parse().ok()
}

/// A histogram's series add a suffix to the name of their family.
fn family(name: &str) -> &str {
    ["_bucket", "_count", "_sum"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

fn is_documented(name: &str) -> bool {
    static MANUAL: LazyLock<String> = LazyLock::new(|| {
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).expect("the manual")
    });
    MANUAL.contains(&format!("`{name}`"))
}
