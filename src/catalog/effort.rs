//! How much work a check may be. Where a schema refers to itself among alternatives, a validator tries each of them at
//! each level of the arguments.

use foldhash::HashSet;
use serde_json::Value;

use super::contract::resolve;

/// The most alternatives in one place of a schema that refers to itself. For any other it is 1.
#[derive(Clone, Copy)]
pub struct Branching(u64);

impl Branching {
    pub fn of(schema: &Value) -> Self {
        let mut walk = Walk { root: schema, open: Vec::new(), done: HashSet::default(), widest: 1, recurs: false };
        walk.visit(schema, 0);
        Self(if walk.recurs { walk.widest } else { 1 })
    }

    /// The most times that a check can visit any one value.
    pub fn effort(self, arguments: &Value) -> u64 {
        if self.0 == 1 { 1 } else { self.0.saturating_pow(levels(arguments)) }
    }
}

struct Walk<'a> {
    root: &'a Value,
    /// The references that led here, and those that have been followed.
    open: Vec<&'a Value>,
    done: HashSet<&'a Value>,
    widest: u64,
    recurs: bool,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, value: &'a Value, depth: usize) {
        match value {
            _ if depth > DEEPEST => self.recurs = true,
            Value::Array(items) => items.iter().for_each(|item| self.visit(item, depth + 1)),
            Value::Object(members) => {
                for (key, member) in members {
                    match (key.as_str(), member) {
                        ("$ref", Value::String(_)) => self.follow(member, depth),
                        ("oneOf" | "anyOf" | "allOf", Value::Array(alternatives)) => {
                            // An alternative such as `{"type": "null"}` leads nowhere.
                            let is_leaf =
                                |one: &&Value| one.get("type").is_some_and(|kind| kind != "object" && kind != "array");
                            self.widest =
                                self.widest.max(alternatives.iter().filter(|one| !is_leaf(one)).count() as u64);
                        }
                        _ => {}
                    }
                    self.visit(member, depth + 1);
                }
            }
            _ => {}
        }
    }

    fn follow(&mut self, reference: &'a Value, depth: usize) {
        match resolve(self.root, reference).filter(|_| !self.open.contains(&reference)) {
            None => self.recurs = true,
            Some(target) if self.done.insert(reference) => {
                self.open.push(reference);
                self.visit(target, depth + 1);
                self.open.pop();
            }
            Some(_) => {}
        }
    }
}

/// An array counts only where it holds another, as a list of objects is one step of a recursion.
fn levels(value: &Value) -> u32 {
    match value {
        Value::Object(members) => 1 + members.values().map(levels).max().unwrap_or(0),
        Value::Array(items) => items.iter().map(|item| levels(item) + u32::from(item.is_array())).max().unwrap_or(0),
        _ => 0,
    }
}

const DEEPEST: usize = 500;
