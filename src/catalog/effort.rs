//! Bounds the work of checking a call, before the check is made.
//!
//! Where a schema refers to itself among alternatives, a validator tries each alternative at each level of the
//! arguments. The work then grows exponentially with their depth, and one small call could occupy a worker for minutes.

use foldhash::HashSet;
use serde_json::Value;

use super::contract::resolve;

/// A schema that is deeper than this, with its references followed, is treated as recursive.
const MAX_DEPTH: usize = 500;

/// The most alternatives in any one place of a recursive schema. It is 1 for a schema that is not recursive.
#[derive(Clone, Copy)]
pub struct Branching(u64);

impl Branching {
    pub fn of(schema: &Value) -> Self {
        let mut survey = Survey {
            root: schema,
            open_references: Vec::new(),
            followed_references: HashSet::default(),
            most_alternatives: 1,
            may_recur: false,
        };
        survey.visit(schema, 0);
        Self(if survey.may_recur { survey.most_alternatives } else { 1 })
    }

    /// The most times that a check of these arguments can visit any one value.
    pub fn effort(self, arguments: &Value) -> u64 {
        if self.0 == 1 { 1 } else { self.0.saturating_pow(levels(arguments)) }
    }
}

/// A walk over a schema that looks for recursion and for alternatives.
struct Survey<'a> {
    root: &'a Value,
    /// The references that led to the place being visited.
    open_references: Vec<&'a Value>,
    followed_references: HashSet<&'a Value>,
    most_alternatives: u64,
    may_recur: bool,
}

impl<'a> Survey<'a> {
    fn visit(&mut self, value: &'a Value, depth: usize) {
        if depth > MAX_DEPTH {
            self.may_recur = true;
            return;
        }
        match value {
            Value::Array(items) => {
                for item in items {
                    self.visit(item, depth + 1);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    match (key.as_str(), member) {
                        ("$ref", Value::String(_)) => self.follow(member, depth),
                        ("oneOf" | "anyOf" | "allOf", Value::Array(alternatives)) => self.count(alternatives),
                        _ => {}
                    }
                    self.visit(member, depth + 1);
                }
            }
            _ => {}
        }
    }

    fn count(&mut self, alternatives: &[Value]) {
        let count = alternatives.iter().filter(|alternative| can_nest(alternative)).count();
        self.most_alternatives = self.most_alternatives.max(count as u64);
    }

    fn follow(&mut self, reference: &'a Value, depth: usize) {
        let Some(target) = resolve(self.root, reference) else {
            // The validator knows kinds of reference that we do not, and this one could lead anywhere.
            self.may_recur = true;
            return;
        };
        if self.open_references.contains(&reference) {
            self.may_recur = true;
        } else if self.followed_references.insert(reference) {
            self.open_references.push(reference);
            self.visit(target, depth + 1);
            self.open_references.pop();
        }
    }
}

/// Whether an alternative can lead deeper into the arguments, which one such as `{"type": "null"}` cannot.
fn can_nest(alternative: &Value) -> bool {
    alternative.get("type").is_none_or(|kind| kind == "object" || kind == "array")
}

/// How deeply a value is nested. An array counts only where it holds another, as a list of objects is a single step of
/// a recursion.
fn levels(value: &Value) -> u32 {
    match value {
        Value::Object(members) => 1 + members.values().map(levels).max().unwrap_or(0),
        Value::Array(items) => items.iter().map(|item| levels(item) + u32::from(item.is_array())).max().unwrap_or(0),
        _ => 0,
    }
}
