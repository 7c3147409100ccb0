use std::fs;

use rusqlite::Connection;

use super::summary::StoredSummary;
use super::*;
use crate::cache::miss::{Pattern, Reason};
use crate::ledger::report::summary::Summary;
use crate::ledger::row::{Decision, Outcome, Treatment};

/// The values that `query` selects from a copy of the ledger that the first release wrote.
fn released(query: &str) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("ledger.db");
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/released/1/ledger.db"), &copy).unwrap();
    let connection = Connection::open(copy).unwrap();
    let mut select = connection.prepare(query).unwrap();
    let values: Vec<Vec<u8>> = select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert!(!values.is_empty(), "{query}");
    values
}

/// The lines of a summary's tables come in any order, so two encodings of it are compared in this form.
fn sorted(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.sort_unstable();
    bytes
}

#[test]
fn released_records_are_written_back_as_the_same_bytes() {
    for bytes in released("SELECT entry FROM requests") {
        assert!(encode_request(&decode_request(&bytes).unwrap(), Vec::new()).unwrap().starts_with(&bytes));
    }
    for bytes in released("SELECT totals FROM summaries") {
        assert_eq!(encode_totals(&decode_totals(&bytes).unwrap()).unwrap(), bytes);
    }
    for bytes in released("SELECT summary FROM summaries WHERE summary IS NOT NULL") {
        assert_eq!(postcard::to_stdvec(&postcard::from_bytes::<StoredSummary>(&bytes).unwrap()).unwrap(), bytes);
    }
    for bytes in released("SELECT loads FROM loads") {
        assert_eq!(encode_loads(&decode_loads(&bytes).unwrap()).unwrap(), bytes);
    }
    for bytes in released("SELECT value FROM notes WHERE name = 'dependents'") {
        assert_eq!(encode_dependents(&decode_dependents(&bytes).unwrap()).unwrap(), bytes);
    }
    for bytes in released("SELECT CAST(findings AS BLOB) FROM tools WHERE findings IS NOT NULL") {
        let json = String::from_utf8(bytes).unwrap();
        assert_eq!(encode_findings(decode_findings(&json).unwrap()).unwrap(), json);
    }
}

#[test]
fn the_released_rows_add_up_to_the_released_summary() {
    let mut summary = Summary::default();
    for bytes in released("SELECT entry FROM requests ORDER BY sequence") {
        summary.add(&decode_request(&bytes).unwrap());
    }
    let day = released("SELECT summary FROM summaries WHERE span = 1440").remove(0);
    let decoded = decode_summary(&day).unwrap();
    assert_eq!(encode_totals(&summary.totals).unwrap(), encode_totals(&decoded.totals).unwrap());
    let first_record = |summary: &Summary| sorted(postcard::to_stdvec(&StoredSummary::from(summary)).unwrap());
    assert_eq!(first_record(&summary), first_record(&decoded));
}

/// A renamed code would silently read as the default in every ledger that exists.
#[test]
fn every_code_that_a_ledger_may_hold_is_still_known() {
    fn assert_known<T>(from_code: fn(&str) -> Option<T>, codes: &str) {
        for code in codes.split_whitespace() {
            assert!(from_code(code).is_some(), "{code}");
        }
    }
    assert_known(Treatment::from_code, "optimized observed holdout left_alone passed keep_warm");
    assert_known(Outcome::from_code, "ok rejected rate_limited upstream_error cancelled refused failed");
    assert_known(Decision::from_code, "valid unchecked invalid_passed invalid_refused unknown_tool denied over_budget");
    assert_known(
        Reason::from_code,
        "first_use expired tool_added tool_removed tool_redefined tools_reordered system_changed history_changed
         parameter_changed below_minimum no_breakpoint lookback concurrent_start new_plan uncached_instructions unknown",
    );
    assert_known(
        Pattern::from_code,
        "general between_conversations each_conversation pinnable turns_dropped last_message markers_left_behind
         shared_prefix",
    );
}
