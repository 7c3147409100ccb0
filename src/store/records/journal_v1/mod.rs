//! Version 1 of the journal's stored entries and plans.
//!
//! Postcard writes no names, so the order of the fields and of the variants here is the format, and must not change.
//! The live types say what each field means.

mod entry;
mod plan;
mod turn;

pub use self::entry::EntryRecord;
pub use self::plan::PlanRecord;
pub(super) use self::turn::KnownToolRecord;

/// Declares the stored form of an enum that has no fields, with its conversions. If the live enum gains a variant, this
/// stops compiling until the variant is added here, at the end of the list.
macro_rules! stored_enum {
    ($record:ident for $live:ident { $($variant:ident),+ $(,)? }) => {
        #[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
        pub(in crate::store::records) enum $record { $($variant),+ }

        impl From<$live> for $record {
            fn from(live: $live) -> Self {
                match live { $($live::$variant => Self::$variant),+ }
            }
        }

        impl From<$record> for $live {
            fn from(record: $record) -> Self {
                match record { $($record::$variant => Self::$variant),+ }
            }
        }
    };
}
pub(super) use stored_enum;

/// Converts each item of a list, in either direction.
fn each<From: Into<To>, To>(items: impl IntoIterator<Item = From>) -> Vec<To> {
    items.into_iter().map(Into::into).collect()
}
