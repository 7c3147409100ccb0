//! Serialises the codes in a row by their names, such as `rate_limited`.

use serde::{Serialize, Serializer};

use crate::cache::miss::{Pattern, Reason};
use crate::ledger::row::{Decision, Outcome, Treatment};
use crate::ledger::upstream_call::CallKind;
use crate::planner::placement::PlacementReason;

macro_rules! serialize_by_name {
    ($($name:ty),+) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.code())
            }
        }
    )+};
}

serialize_by_name!(Treatment, Outcome, Reason, Pattern, Decision, PlacementReason, CallKind);
