//! The harness does not let a missing metric pass for zero.

use super::Metrics;

fn scrape() -> Metrics {
    Metrics("warmfront_requests_total{outcome=\"ok\"} 2\nwarmfront_requests_total{outcome=\"refused\"} 1\n".into())
}

#[test]
fn matching_series_are_summed_and_a_documented_counter_may_be_absent() {
    assert_eq!(scrape().sum("requests_total", &[]), 3.0);
    assert_eq!(scrape().sum("requests_total", &[("outcome", "ok")]), 2.0);
    assert_eq!(scrape().sum_or_zero("cold_waits_total", &[]), 0.0);
}

#[test]
#[should_panic = "no series"]
fn a_missing_series_fails() {
    scrape().sum("requests_total", &[("outcome", "failed")]);
}

#[test]
#[should_panic = "not in docs/metrics.md"]
fn a_misspelled_name_fails_even_where_absence_is_allowed() {
    scrape().sum_or_zero("cold_wait_total", &[]);
}
