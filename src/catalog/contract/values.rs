//! Tries single values against a shape, for schemas that list the values which they take.

use std::cell::OnceCell;

use foldhash::HashSet;
use jsonschema::Validator;
use serde_json::{Value, json};

use super::shape::{JsonType, Shape};

/// The keywords that limit a string or a number.
const SCALAR_LIMITS: [&str; 8] =
    ["minLength", "maxLength", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];

/// Booleans and null have so few values that they need no `enum` to be tried one by one.
static BOOLEANS_AND_NULL: [Value; 3] = [Value::Bool(true), Value::Bool(false), Value::Null];

const MAX_SHOWN_VALUES: usize = 5;

/// Says whether a shape takes a given value. It does not look inside an object or an array.
pub struct ValueTest<'a, 'b> {
    pub shape: &'b Shape<'a>,
    /// The shape's lists of choices, as [`comparable`] spells them. A value must be in every list.
    choices: Vec<HashSet<String>>,
    /// This is compiled only if a value gets as far as needing it.
    limits: OnceCell<Option<Validator>>,
}

impl<'a, 'b> ValueTest<'a, 'b> {
    pub fn new(shape: &'b Shape<'a>) -> Self {
        let choices = shape.choices().map(|list| list.iter().map(comparable).collect()).collect();
        Self { shape, choices, limits: OnceCell::new() }
    }

    pub fn takes(&self, value: &Value) -> bool {
        if !self.shape.allows(JsonType::of(value)) {
            return false;
        }
        if !self.choices.iter().all(|list| list.contains(&comparable(value))) {
            return false;
        }
        match self.limits.get_or_init(|| self.compile_limits()) {
            Some(limits) => limits.is_valid(value),
            None => true,
        }
    }

    /// Every value of one type that the shape takes. Returns `None` if they cannot be listed.
    pub fn listed_values(&self, kind: JsonType) -> Option<Vec<&'a Value>> {
        let candidates = match self.shape.choices().next() {
            Some(choices) => choices,
            None if matches!(kind, JsonType::Boolean | JsonType::Null) => &BOOLEANS_AND_NULL,
            None => return None,
        };
        Some(candidates.iter().filter(|value| JsonType::of(value) == kind && self.takes(value)).collect())
    }

    fn compile_limits(&self) -> Option<Validator> {
        let mut parts = Vec::new();
        for keyword in SCALAR_LIMITS {
            for limit in self.shape.get(keyword) {
                parts.push(json!({keyword: limit}));
            }
        }
        if parts.is_empty() {
            return None;
        }
        jsonschema::options().offline().build(&json!({"allOf": parts})).ok()
    }
}

/// A value as text that is the same for `1` and `1.0`, which JSON Schema takes to be equal.
pub fn comparable(value: &Value) -> String {
    match value.as_f64() {
        Some(number) if value.is_f64() => number.to_string(),
        _ => value.to_string(),
    }
}

/// The first few values, and how many more there are.
pub fn summarize(values: &[&Value]) -> String {
    let shown: Vec<String> = values.iter().take(MAX_SHOWN_VALUES).map(|value| value.to_string()).collect();
    let mut summary = shown.join(", ");
    if values.len() > MAX_SHOWN_VALUES {
        summary += &format!(" and {} more", values.len() - MAX_SHOWN_VALUES);
    }
    summary
}
