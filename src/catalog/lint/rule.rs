//! The rules, each with its stable code and its fix.

use serde::{Serialize, Serializer};

/// One thing that `lint` checks. The order matters: the worst come first, and those up to `IllegalName` are errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rule {
    Credential,
    InvalidSchema,
    DuplicateName,
    IllegalName,
    LiveData,
    NearDuplicate,
    VagueName,
    ThinDescription,
    ProseEnum,
    StrictMode,
    NothingRequired,
    UnscopedDescription,
    UnknownFields,
    UnboundedString,
}

impl Rule {
    pub const ALL: [Self; 14] = [
        Self::Credential,
        Self::InvalidSchema,
        Self::DuplicateName,
        Self::IllegalName,
        Self::LiveData,
        Self::NearDuplicate,
        Self::VagueName,
        Self::ThinDescription,
        Self::ProseEnum,
        Self::StrictMode,
        Self::NothingRequired,
        Self::UnscopedDescription,
        Self::UnknownFields,
        Self::UnboundedString,
    ];

    /// Whether a finding makes `lint` fail. The other rules only warn.
    pub fn is_error(self) -> bool {
        self <= Self::IllegalName
    }

    pub fn severity(self) -> &'static str {
        if self.is_error() { "error" } else { "warning" }
    }

    /// The rule's stable name in the output and in flags.
    pub fn code(self) -> &'static str {
        let (code, _) = self.code_and_fix();
        code
    }

    /// What the tool's author should do.
    pub fn fix(self) -> &'static str {
        let (_, fix) = self.code_and_fix();
        fix
    }

    fn code_and_fix(self) -> (&'static str, &'static str) {
        match self {
            Self::Credential => ("credential", "Revoke it, and let the code that runs the tool supply it."),
            Self::InvalidSchema => ("invalid-schema", "Give the tool a valid JSON Schema of \"type\": \"object\"."),
            Self::DuplicateName => ("duplicate-name", "Rename one, or put its server first, as in crm__search."),
            Self::IllegalName => ("illegal-name", "Use up to 64 ASCII letters, digits, underscores and hyphens."),
            Self::LiveData => {
                ("live-data", "Move it to a message or a result: each change here loses the whole cache.")
            }
            Self::NearDuplicate => ("near-duplicate", "Merge the two, or say in each when to use the other."),
            Self::VagueName => ("vague-name", "Name one action and its object, as in refund_order."),
            Self::ThinDescription => ("thin-description", "Say what the tool does, when to use it and where it stops."),
            Self::ProseEnum => ("prose-enum", "List the choices under \"enum\", where they can be checked."),
            Self::StrictMode => {
                ("strict-mode", "Rewrite this part if the tool is to be strict; anyOf can replace oneOf.")
            }
            Self::NothingRequired => ("nothing-required", "List the fields that a call needs under \"required\"."),
            Self::UnscopedDescription => ("unscoped-description", "Add \"Use when ...\" and \"It does not ...\"."),
            Self::UnknownFields => {
                ("unknown-fields", "Set \"additionalProperties\": false, so a misspelled field fails.")
            }
            Self::UnboundedString => {
                ("unbounded-string", "Give it a \"maxLength\", \"enum\", \"pattern\" or \"format\".")
            }
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}
