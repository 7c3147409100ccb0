//! One difference between two versions of a tool.

use std::fmt;

use serde::{Serialize, Serializer};

/// Its text holds no credential that `lint` would find.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Change {
    #[serde(rename = "code")]
    pub kind: ChangeKind,
    /// The argument, such as `filter.tags[]`. It is empty for the tool as a whole.
    pub place: String,
    /// The types, values or keyword concerned.
    pub detail: String,
}

impl Change {
    pub fn new(kind: ChangeKind, detail: impl Into<String>) -> Self {
        Self { kind, place: String::new(), detail: detail.into() }
    }

    pub fn is_breaking(&self) -> bool {
        self.kind <= ChangeKind::Unproven
    }

    /// What narrows a tool in one direction widens it in the other.
    pub(super) fn reversed(self) -> Option<Self> {
        let kind = match self.kind {
            ChangeKind::FieldRemoved => ChangeKind::FieldAdded,
            ChangeKind::NewlyRequired => ChangeKind::NowOptional,
            ChangeKind::TypeNarrowed => ChangeKind::TypeWidened,
            ChangeKind::EnumNarrowed => ChangeKind::EnumWidened,
            ChangeKind::LimitTightened => ChangeKind::LimitLoosened,
            _ => return None,
        };
        Some(Self { kind, ..self })
    }

    /// Whether `other` would only say the same again, from the other side.
    pub(super) fn implies(&self, other: &Self) -> bool {
        self.place == other.place
            && match (self.kind, other.kind) {
                (ChangeKind::FieldRemoved, ChangeKind::NowOptional) => true,
                (ChangeKind::NewlyRequired, ChangeKind::FieldAdded) => true,
                (ChangeKind::LimitTightened, ChangeKind::LimitLoosened) => self.detail == other.detail,
                _ => false,
            }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, place, detail } = self;
        let separator = if place.is_empty() { "" } else { ": " };
        write!(formatter, "{place}{separator}{}", format!("{} {detail}", kind.words().1).trim_end())
    }
}

/// The breaking kinds come first, up to `Unproven`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChangeKind {
    ToolRemoved,
    FieldRemoved,
    NewlyRequired,
    TypeNarrowed,
    EnumNarrowed,
    LimitTightened,
    Unproven,
    ToolAdded,
    FieldAdded,
    NowOptional,
    TypeWidened,
    EnumWidened,
    LimitLoosened,
    DefaultChanged,
    Reworded,
    Respelled,
}

impl ChangeKind {
    pub fn code(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::ToolRemoved => ("tool-removed", "is gone"),
            Self::FieldRemoved => ("field-removed", "is gone"),
            Self::NewlyRequired => ("newly-required", "is now required"),
            Self::TypeNarrowed => ("type-narrowed", "no longer takes"),
            Self::EnumNarrowed => ("enum-narrowed", "no longer takes"),
            Self::LimitTightened => ("limit-tightened", "has a new or stricter"),
            Self::Unproven => ("unproven", "cannot be shown to take the same calls:"),
            Self::ToolAdded => ("tool-added", "is new"),
            Self::FieldAdded => ("field-added", "is new"),
            Self::NowOptional => ("now-optional", "is now optional"),
            Self::TypeWidened => ("type-widened", "now also takes"),
            Self::EnumWidened => ("enum-widened", "now also takes"),
            Self::LimitLoosened => ("limit-loosened", "has a looser or no"),
            Self::DefaultChanged => ("default-changed", "has another default, so a call without it may act otherwise"),
            Self::Reworded => ("reworded", "differs in its"),
            Self::Respelled => ("respelled", "means the same, with its keys in another order"),
        }
    }
}

impl Serialize for ChangeKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}
