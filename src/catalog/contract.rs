//! What a tool promises its callers, and whether a new version of it keeps that promise.

mod change;
mod compare;
mod limits;
mod shape;
#[cfg(test)]
mod tests;
mod values;

pub use self::change::{Change, ChangeKind};
pub(super) use self::shape::resolve;
use crate::wire::tool_file::ToolDefinition;

/// A tool's contract is its definition, apart from the format of any one API.
pub type Contract = ToolDefinition;

/// The changes from `old` to `new` that may make a call that was valid invalid.
pub fn breaking(old: &Contract, new: &Contract) -> Vec<Change> {
    let mut changes = compare::narrowings(old, new);
    changes.retain(Change::is_breaking);
    changes
}

/// Every change to what the tool accepts, the breaking ones first.
pub fn changes(old: &Contract, new: &Contract) -> Vec<Change> {
    let mut changes = compare::narrowings(old, new);
    // What would narrow the tool on the way back from `new` to `old` widens it on the way there.
    let mut widenings: Vec<Change> = compare::narrowings(new, old).into_iter().filter_map(Change::reversed).collect();
    widenings.retain(|widening| !changes.iter().any(|narrowing| narrowing.implies(widening)));
    changes.append(&mut widenings);
    changes
}
