//! The rules, each with its stable code and its fix.

use serde::{Serialize, Serializer};

/// One thing that `lint` checks. The order matters: the worst come first, and those up to `IllegalName` are errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rule {
    Credential,
    InvalidSchema,
    NotOpenApi,
    TopLevelKeyword,
    IllegalFieldName,
    MissingItems,
    RefusedStrict,
    StrictLimits,
    EmptyDescription,
    DuplicateName,
    IllegalName,
    Unportable,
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
    pub const ALL: [Self; 22] = [
        Self::Credential,
        Self::InvalidSchema,
        Self::NotOpenApi,
        Self::TopLevelKeyword,
        Self::IllegalFieldName,
        Self::MissingItems,
        Self::RefusedStrict,
        Self::StrictLimits,
        Self::EmptyDescription,
        Self::DuplicateName,
        Self::IllegalName,
        Self::Unportable,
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

    /// Whether a flag that names one of these rules means this one. `strict-mode` covers the error in strict tools too.
    pub fn is_among(self, named: &[Self]) -> bool {
        named.contains(&self) || (self == Self::RefusedStrict && named.contains(&Self::StrictMode))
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
            Self::NotOpenApi => {
                ("not-openapi", "Rewrite this part, or give a JSON Schema under \"parametersJsonSchema\".")
            }
            Self::EmptyDescription => ("empty-description", "Say what the tool does, or leave the field out."),
            Self::TopLevelKeyword => (
                "top-level-keyword",
                "List all the fields under \"properties\" and say in the description which go together, or split the tool.",
            ),
            Self::IllegalFieldName => {
                ("illegal-field-name", "Use up to 64 ASCII letters, digits and underscores, a letter first.")
            }
            Self::MissingItems => {
                ("missing-items", "Say what the array holds, as in \"items\": {\"type\": \"string\"}.")
            }
            Self::RefusedStrict => {
                ("refused-strict", "Rewrite this part, or remove \"strict\" and check the calls yourself.")
            }
            Self::StrictLimits => ("strict-limits", "Remove \"strict\" from some tools, or simplify their schemas."),
            Self::Unportable => {
                ("unportable", "Rewrite this part if the tool may reach that vendor, as through a gateway.")
            }
            Self::DuplicateName => ("duplicate-name", "Rename one, or put its server first, as in crm__search."),
            Self::IllegalName => ("illegal-name", "Use up to 64 ASCII letters, digits, underscores and hyphens."),
            Self::LiveData => (
                "live-data",
                "Move it to a result, or to a message that stays in the history: each change here loses the cache.",
            ),
            Self::NearDuplicate => ("near-duplicate", "Merge the two, or say in each when to use the other."),
            Self::VagueName => ("vague-name", "Name one action and its object, as in refund_order."),
            Self::ThinDescription => ("thin-description", "Say what the tool does, when to use it and where it stops."),
            Self::ProseEnum => {
                ("prose-enum", "List the choices under \"enum\", which for an array goes in its \"items\".")
            }
            Self::StrictMode => ("strict-mode", "Rewrite this part if the tool is to be strict."),
            Self::NothingRequired => ("nothing-required", "List the fields that a call needs under \"required\"."),
            Self::UnscopedDescription => ("unscoped-description", "Add \"Use when ...\" and \"It does not ...\"."),
            Self::UnknownFields => (
                "unknown-fields",
                "List all its fields and set \"additionalProperties\": false, so a misspelled one fails.",
            ),
            Self::UnboundedString => ("unbounded-string", "Give it a \"maxLength\", an \"enum\" or a \"pattern\"."),
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}
