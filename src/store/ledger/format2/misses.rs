//! What a stored summary says about misses.

use serde::{Deserialize, Serialize};

use super::StoredLines;
use super::summary::{StoredLoss, StoredSource};
use crate::base::time::Time;
use crate::cache::miss::{Pattern, Reason};
use crate::ledger::report::misses::{Began, PinLine, Place};
use crate::ledger::report::sum_table::SumTable;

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
            has_other_agents: false,
            agents: SumTable::default(),
        }
    }
}

/// What format 2 adds to a [`StoredPlace`].
#[derive(Serialize, Deserialize)]
pub(super) struct PlaceDetails<'a> {
    pattern: &'a str,
    lines: Option<StoredLines>,
    began: Option<u64>,
    #[serde(borrow)]
    agents: Vec<(StoredPlace<'a>, PlaceDetails<'a>)>,
}

impl<'a> From<&'a Place> for PlaceDetails<'a> {
    fn from(place: &'a Place) -> Self {
        Self {
            pattern: place.pattern.code(),
            lines: place.lines.map(Into::into),
            began: place.began.0.map(|at| at.0),
            agents: place.agents.0.values().map(|own| (own.into(), own.into())).collect(),
        }
    }
}

impl PlaceDetails<'_> {
    pub fn add_to(self, place: &mut Place) {
        place.pattern = Pattern::from_code(self.pattern).unwrap_or_default();
        place.lines = self.lines.map(Into::into);
        place.began = Began(self.began.map(Time));
        for (stored, details) in self.agents {
            let mut own = Place::from(stored);
            details.add_to(&mut own);
            place.agents.0.insert(own.source.agent, own);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredPinLine<'a> {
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
