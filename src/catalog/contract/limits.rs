//! Compares the keywords that limit a value's size or form, such as `maximum` and `pattern`.

use serde_json::Value;

use super::shape::{JsonType, Shape};
use super::{Change, ChangeKind};

/// One change for each limit on values of this type that is new or stricter.
pub fn tightened_limits(old: &Shape, new: &Shape, kind: JsonType) -> Vec<Change> {
    let keywords = LimitKeywords::of(kind);
    let mut tightened = Vec::new();
    for limit in [keywords.lower, keywords.upper] {
        if limit.bound_in(new, kind) > limit.bound_in(old, kind) {
            tightened.push(limit.keyword);
        }
    }
    for &keyword in keywords.unordered {
        let is_implied = |after: &Value| old.get(keyword).any(|before| implies(before, after));
        if new.get(keyword).any(|after| after != false && !is_implied(after)) {
            tightened.push(keyword);
        }
    }
    tightened.into_iter().map(|keyword| Change::new(ChangeKind::LimitTightened, format!("`{keyword}`"))).collect()
}

/// The keywords that limit the values of one type.
struct LimitKeywords {
    lower: Limit,
    upper: Limit,
    /// The keywords of which one value is not simply stricter than another.
    unordered: &'static [&'static str],
}

impl LimitKeywords {
    fn of(kind: JsonType) -> Self {
        match kind {
            JsonType::Object => Self::on_size("minProperties", "maxProperties", &[]),
            JsonType::Array => Self::on_size("minItems", "maxItems", &["uniqueItems"]),
            JsonType::String => Self::on_size("minLength", "maxLength", &["pattern", "format"]),
            _ => Self {
                lower: Limit { side: Side::Lower, keyword: "minimum", exclusive_keyword: Some("exclusiveMinimum") },
                upper: Limit { side: Side::Upper, keyword: "maximum", exclusive_keyword: Some("exclusiveMaximum") },
                unordered: &["multipleOf"],
            },
        }
    }

    fn on_size(lower: &'static str, upper: &'static str, unordered: &'static [&'static str]) -> Self {
        Self {
            lower: Limit { side: Side::Lower, keyword: lower, exclusive_keyword: None },
            upper: Limit { side: Side::Upper, keyword: upper, exclusive_keyword: None },
            unordered,
        }
    }
}

/// The keywords that bound a number or a size from one side. A size has no exclusive form.
struct Limit {
    side: Side,
    keyword: &'static str,
    exclusive_keyword: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Lower,
    Upper,
}

/// A bound, in a form in which the greater is always the stricter. For that, an upper bound is negated.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Bound {
    value: f64,
    is_exclusive: bool,
}

impl Limit {
    /// The strictest bound that a shape sets on this side.
    fn bound_in(&self, shape: &Shape, kind: JsonType) -> Option<Bound> {
        let strictest =
            self.stated_bounds(shape).into_iter().reduce(|one, other| if other > one { other } else { one });
        let is_least_size = self.side == Side::Lower && self.exclusive_keyword.is_none();
        match strictest {
            // Among integers, "above 0" is the same as "at least 1".
            Some(bound) if bound.is_exclusive && kind == JsonType::Integer => {
                Some(Bound { value: bound.value.floor() + 1.0, is_exclusive: false })
            }
            None if is_least_size => Some(Bound { value: 0.0, is_exclusive: false }),
            other => other,
        }
    }

    fn stated_bounds(&self, shape: &Shape) -> Vec<Bound> {
        let sign = if self.side == Side::Lower { 1.0 } else { -1.0 };
        let exclusive: Vec<&Value> = match self.exclusive_keyword {
            Some(keyword) => shape.get(keyword).collect(),
            None => Vec::new(),
        };
        // In draft 4 the exclusive keyword is no bound, but a flag that makes the other one exclusive.
        let is_flagged = exclusive.iter().any(|flag| **flag == true);
        let mut bounds = Vec::new();
        for value in shape.get(self.keyword).filter_map(Value::as_f64) {
            bounds.push(Bound { value: value * sign, is_exclusive: is_flagged });
        }
        for value in exclusive.into_iter().filter_map(Value::as_f64) {
            bounds.push(Bound { value: value * sign, is_exclusive: true });
        }
        bounds
    }
}

/// Whether all that met an unordered limit before still meets it. A multiple of 4 is a multiple of 2.
fn implies(before: &Value, after: &Value) -> bool {
    if before == after {
        return true;
    }
    match (before.as_f64(), after.as_f64()) {
        (Some(before), Some(after)) => before % after == 0.0,
        _ => false,
    }
}
