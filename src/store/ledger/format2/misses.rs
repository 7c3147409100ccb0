//! What a stored summary says about misses.

use serde::{Deserialize, Serialize};

use super::StoredLines;
use super::failures::StoredFailureLine;
use super::summary::{StoredLoss, StoredSource, live_table, stored_table};
use crate::base::time::Time;
use crate::cache::miss::{Pattern, Reason};
use crate::ledger::report::entry::ShortId;
use crate::ledger::report::misses::{Began, PinLine, Place};
use crate::ledger::report::summary::Summary;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPlace<'a> {
    source: StoredSource<'a>,
    reason: &'a str,
    place: &'a str,
    volatile: bool,
    loss: StoredLoss,
    example: &'a str,
}

impl<'a> From<&'a Place> for StoredPlace<'a> {
    fn from(misses: &'a Place) -> Self {
        Self {
            source: StoredSource::from(&misses.source),
            reason: misses.reason.code(),
            place: &misses.place,
            volatile: misses.volatile,
            loss: StoredLoss::from(&misses.loss),
            example: &misses.example,
        }
    }
}

impl From<StoredPlace<'_>> for Place {
    fn from(stored: StoredPlace<'_>) -> Self {
        Self {
            source: stored.source.into(),
            reason: Reason::from_code(stored.reason).unwrap_or_default(),
            pattern: Pattern::default(),
            place: stored.place.to_owned(),
            lines: None,
            began: Began(None),
            volatile: stored.volatile,
            loss: stored.loss.into(),
            example: stored.example.to_owned(),
        }
    }
}

/// The second record of a summary.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SummaryDetails<'a> {
    /// By the keys of the first record's misses.
    #[serde(borrow)]
    misses: Vec<(u64, PlaceDetails<'a>)>,
    #[serde(borrow)]
    pin_savings: Vec<(u64, StoredPinLine<'a>)>,
    #[serde(borrow)]
    failures: Vec<(u64, StoredFailureLine<'a>)>,
}

impl<'a> From<&'a Summary> for SummaryDetails<'a> {
    fn from(summary: &'a Summary) -> Self {
        Self {
            misses: stored_table(&summary.misses, |id| id.0),
            pin_savings: stored_table(&summary.pin_savings, |id| id.0),
            failures: stored_table(&summary.failures, |id| id.0),
        }
    }
}

impl SummaryDetails<'_> {
    pub fn add_to(self, summary: &mut Summary) {
        for (key, details) in self.misses {
            if let Some(place) = summary.misses.0.get_mut(&ShortId(key)) {
                place.pattern = Pattern::from_code(details.pattern).unwrap_or_default();
                place.lines = details.lines.map(Into::into);
                place.began = Began(details.began.map(Time));
            }
        }
        summary.pin_savings = live_table(self.pin_savings, ShortId);
        summary.failures = live_table(self.failures, ShortId);
    }
}

#[derive(Serialize, Deserialize)]
struct PlaceDetails<'a> {
    pattern: &'a str,
    lines: Option<StoredLines>,
    began: Option<u64>,
}

impl From<&Place> for PlaceDetails<'_> {
    fn from(place: &Place) -> Self {
        Self { pattern: place.pattern.code(), lines: place.lines.map(Into::into), began: place.began.0.map(|at| at.0) }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPinLine<'a> {
    #[serde(borrow)]
    source: StoredSource<'a>,
    saving: StoredLoss,
}

impl<'a> From<&'a PinLine> for StoredPinLine<'a> {
    fn from(line: &'a PinLine) -> Self {
        Self { source: StoredSource::from(&line.source), saving: StoredLoss::from(&line.saving) }
    }
}

impl From<StoredPinLine<'_>> for PinLine {
    fn from(stored: StoredPinLine<'_>) -> Self {
        Self { source: stored.source.into(), saving: stored.saving.into() }
    }
}
