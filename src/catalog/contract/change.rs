//! One difference between two versions of a tool.

use std::fmt;

use serde::{Serialize, Serializer};

/// One difference between two versions of a tool. Its text holds no credential that `lint` would find.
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
    /// A change to the tool as a whole, until it is given a place.
    pub fn new(kind: ChangeKind, detail: impl Into<String>) -> Self {
        Self { kind, place: String::new(), detail: detail.into() }
    }

    /// Whether a call that was valid before may be invalid after this change.
    pub fn is_breaking(&self) -> bool {
        self.kind <= ChangeKind::Unproven
    }

    /// The same change in the other direction, in which a narrowing is a widening. Returns `None` for a kind that has
    /// no opposite.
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
        if self.place != other.place {
            return false;
        }
        match (self.kind, other.kind) {
            (ChangeKind::FieldRemoved, ChangeKind::NowOptional) => true,
            (ChangeKind::NewlyRequired, ChangeKind::FieldAdded) => true,
            (ChangeKind::LimitTightened, ChangeKind::LimitLoosened) => self.detail == other.detail,
            _ => false,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.place.is_empty() {
            write!(formatter, "{}: ", self.place)?;
        }
        let (_, phrase) = self.kind.code_and_phrase();
        formatter.write_str(format!("{phrase} {}", self.detail).trim_end())
    }
}

/// What kind of change it is. The order matters: the breaking kinds come first, up to `Unproven`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChangeKind {
    ToolRemoved,
    FieldRemoved,
    NewlyRequired,
    TypeNarrowed,
    EnumNarrowed,
    LimitTightened,
    /// We cannot show that the change is safe.
    Unproven,
    ToolAdded,
    FieldAdded,
    NowOptional,
    TypeWidened,
    EnumWidened,
    LimitLoosened,
    DefaultChanged,
    Reworded,
    /// The meaning is the same, but the bytes are not.
    Respelled,
}

impl ChangeKind {
    /// The kind's stable name in the output.
    pub fn code(self) -> &'static str {
        let (code, _) = self.code_and_phrase();
        code
    }

    /// The phrase stands between a change's place and its detail in a message.
    fn code_and_phrase(self) -> (&'static str, &'static str) {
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
