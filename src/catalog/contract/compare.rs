//! Finds the ways in which a new schema takes less than an old one. What it cannot prove safe, it reports.

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value};

use super::shape::{Shape, Type, resolve};
use super::{Change, ChangeKind, Contract};
use crate::catalog::lint::credentials::{names_a_secret, redact};

pub fn narrowings(old: &Contract, new: &Contract) -> Vec<Change> {
    if old.built_in != new.built_in {
        return vec![Change::new(ChangeKind::Unproven, "the tool's `type` changed")];
    }
    if old.schema == new.schema {
        return Vec::new();
    }
    // OpenAI reads a function with no schema as one with no parameters.
    let no_parameters = serde_json::json!({"type": "object"});
    let [old, new] = [&old.schema, &new.schema].map(|schema| if schema.is_null() { &no_parameters } else { schema });
    let mut comparison = Comparison { old, new, known: HashMap::default(), budget: BUDGET, depth: 0 };
    let mut changes = comparison.schemas(&[old], &[new]);
    for change in &mut changes {
        let has_values = change.kind == ChangeKind::EnumNarrowed;
        let is_secret = has_values && names_a_secret(&change.place);
        change.detail = if is_secret { "some values".into() } else { redact(&change.detail) };
        change.place = redact(change.place.trim_start_matches('.'));
    }
    changes
}

struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
    /// Pairs already compared, by address. One in progress counts as unchanged, which ends a recursive schema.
    known: HashMap<[Vec<*const Value>; 2], Vec<Change>>,
    budget: usize,
    depth: usize,
}

impl<'a> Comparison<'a> {
    /// Each side is a list of schemas that all apply to one value.
    fn schemas(&mut self, old: &[&'a Value], new: &[&'a Value]) -> Vec<Change> {
        let pair = [old, new].map(|side| side.iter().map(|schema| std::ptr::from_ref(*schema)).collect());
        if let Some(changes) = self.known.get(&pair) {
            return changes.clone();
        }
        self.known.insert(pair.clone(), Vec::new());
        self.depth += 1;
        let changes = (self.depth < MAX_DEPTH).then(|| self.unions(old, new)).flatten();
        self.depth -= 1;
        let mut changes = changes.unwrap_or_else(|| vec![Change::new(ChangeKind::Unproven, "it is too intricate")]);
        let mut seen = HashSet::default();
        changes.retain(|change| seen.insert(change.clone()));
        changes.sort_by_key(|change| !change.is_breaking());
        changes.truncate(MAX_CHANGES);
        self.known.insert(pair, changes.clone());
        changes
    }

    fn unions(&mut self, old: &[&'a Value], new: &[&'a Value]) -> Option<Vec<Change>> {
        let old = Shape::all_of(old, self.old, &mut self.budget)?;
        let new = Shape::all_of(new, self.new, &mut self.budget)?;
        self.budget = self.budget.checked_sub(old.len() * new.len())?;
        let judges: Vec<_> = new.iter().map(Judge::new).collect();
        let (mut changes, mut lost_types, mut lost_values) = (Vec::new(), Vec::new(), Vec::new());
        for shape in &old {
            let judge = Judge::new(shape);
            for kind in Type::ALL.into_iter().filter(|kind| shape.allows(*kind)) {
                let candidates = || new.iter().filter(|other| other.allows(kind));
                let few = shape.choices().next().or(every_value(kind));
                let few: Option<Vec<_>> =
                    few.map(|few| few.iter().filter(|value| Type::of(value) == kind && judge.takes(value)).collect());
                match few {
                    Some(few) if few.is_empty() => {}
                    _ if candidates().next().is_none() => lost_types.push(kind),
                    Some(few) => {
                        self.budget = self.budget.checked_sub(few.len() * new.len())?;
                        for value in few {
                            let mut takers = judges.iter().filter(|new| new.takes(value)).peekable();
                            lost_values.extend(takers.peek().is_none().then_some(value));
                            let nested = matches!(kind, Type::Object | Type::Array).then_some(kind);
                            changes.extend(self.closest(shape, takers.map(|new| new.shape), nested));
                        }
                    }
                    None => changes.extend(self.closest(shape, candidates(), Some(kind))),
                }
            }
        }
        if !lost_types.is_empty() {
            let names = Type::ALL.into_iter().filter(|kind| lost_types.contains(kind)).map(Type::plural);
            changes.push(Change::new(ChangeKind::TypeNarrowed, names.collect::<Vec<_>>().join(", ")));
        }
        if !lost_values.is_empty() {
            changes.push(Change::new(ChangeKind::EnumNarrowed, listed(&lost_values)));
        }
        let defaults = |shapes: &[Shape<'a>]| shapes.iter().find_map(|shape| shape.get("default").next());
        if defaults(&old).is_some_and(|old| defaults(&new).is_some_and(|new| key(old) != key(new))) {
            changes.push(Change::new(ChangeKind::DefaultChanged, ""));
        }
        Some(changes)
    }

    /// The changes from `old` to the candidate that is most like it. With no `kind`, a `Judge` has done the rest.
    fn closest<'b>(
        &mut self,
        old: &Shape<'a>,
        candidates: impl Iterator<Item = &'b Shape<'a>>,
        kind: Option<Type>,
    ) -> Vec<Change>
    where
        'a: 'b,
    {
        let distance =
            |changes: &Vec<Change>| (changes.iter().filter(|change| change.is_breaking()).count(), changes.len());
        let mut best: Option<Vec<Change>> = None;
        for new in candidates {
            let mut changes = self.opaque(old, new);
            changes.extend(kind.map(|kind| self.shapes(old, new, kind)).unwrap_or_default());
            if changes.is_empty() {
                return changes;
            }
            best = best.into_iter().chain([changes]).min_by_key(distance);
        }
        best.unwrap_or_default()
    }

    fn shapes(&mut self, old: &Shape<'a>, new: &Shape<'a>, kind: Type) -> Vec<Change> {
        let mut changes = limits(old, new, kind);
        if let (None, Some(choices)) = (old.choices().next(), new.choices().next()) {
            let choices = listed(&choices.iter().collect::<Vec<_>>());
            changes.push(Change::new(ChangeKind::EnumNarrowed, format!("values other than {choices}")));
        }
        match kind {
            Type::Object => changes.extend(self.objects(old, new)),
            Type::Array => {
                let [old, new] = [old, new].map(|shape| shape.get("items").collect::<Vec<_>>());
                if new.iter().any(|items| items.is_array()) && old != new {
                    changes.push(Change::new(ChangeKind::Unproven, "`items` changed"));
                }
                changes.extend(under("[]", self.schemas(&old, &new)));
            }
            _ => {}
        }
        changes
    }

    fn objects(&mut self, old: &Shape<'a>, new: &Shape<'a>) -> Vec<Change> {
        let mut changes = Vec::new();
        for name in old.fields() {
            self.budget = self.budget.saturating_sub(1);
            let found = if new.get("properties").any(|properties| properties.get(name).is_some()) {
                self.schemas(&old.field(name), &new.field(name))
            } else {
                vec![Change::new(ChangeKind::FieldRemoved, "")]
            };
            changes.extend(under(&format!(".{name}"), found));
        }
        let required: HashSet<_> = old.required().collect();
        for name in new.required().filter(|name| !required.contains(name)) {
            changes.extend(under(&format!(".{name}"), vec![Change::new(ChangeKind::NewlyRequired, "")]));
        }
        let (before, now) = (old.other_fields(), new.other_fields());
        let is_closed = |schemas: &[&Value]| schemas.iter().any(|schema| **schema == false);
        if is_closed(&now) && !is_closed(&before) {
            changes.push(Change::new(ChangeKind::TypeNarrowed, "unknown fields"));
        } else {
            changes.extend(under(".*", self.schemas(&before, &now)));
        }
        changes
    }

    /// Keywords whose effect we do not work out. They are safe only while they stay as they were.
    fn opaque(&self, old: &Shape<'a>, new: &Shape<'a>) -> Vec<Change> {
        let changed = OPAQUE.into_iter().filter(|keyword| {
            let [before, now] = [old, new].map(|shape| shape.get(keyword).collect::<Vec<_>>());
            if *keyword == "$ref" {
                return now
                    .iter()
                    .any(|reference| resolve(self.new, reference).is_none() && !before.contains(reference));
            }
            // Dropping one of these hands its fields or items over to a stricter keyword.
            let may_go = !matches!(*keyword, "patternProperties" | "prefixItems");
            let targets_moved = || ["$defs", "definitions"].iter().any(|key| self.old.get(key) != self.new.get(key));
            let refers = now.iter().any(|value| value.to_string().contains("\"$ref\""));
            (before != now && !(now.is_empty() && may_go)) || (refers && targets_moved())
        });
        changed.map(|keyword| Change::new(ChangeKind::Unproven, format!("`{keyword}` changed"))).collect()
    }
}

fn limits(old: &Shape, new: &Shape, kind: Type) -> Vec<Change> {
    let (lower, upper, exact): (_, _, &[_]) = match kind {
        Type::Object => (["minProperties", ""], ["maxProperties", ""], &[]),
        Type::Array => (["minItems", ""], ["maxItems", ""], &["uniqueItems"]),
        Type::String => (["minLength", ""], ["maxLength", ""], &["pattern", "format"]),
        _ => (["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"], &["multipleOf"]),
    };
    let bounds = [(lower, 1.0), (upper, -1.0)].into_iter().filter(|&([inclusive, exclusive], sign)| {
        let no_count_is_negative = (exclusive.is_empty() && sign > 0.0).then_some((0.0, false));
        let [old, new] = [old, new].map(|shape| match shape.bound(inclusive, exclusive, sign) {
            Some((bound, true)) if kind == Type::Integer => Some((bound.floor() + 1.0, false)),
            bound => bound.or(no_count_is_negative),
        });
        new > old
    });
    let implies = |before: &Value, now: &Value| {
        before == now || before.as_f64().zip(now.as_f64()).is_some_and(|(before, now)| before % now == 0.0)
    };
    let exact = exact.iter().copied().filter(|keyword| {
        new.get(keyword).any(|now| now != false && !old.get(keyword).any(|before| implies(before, now)))
    });
    let keywords = bounds.map(|([keyword, _], _)| keyword).chain(exact);
    keywords.map(|keyword| Change::new(ChangeKind::LimitTightened, format!("`{keyword}`"))).collect()
}

/// Says whether a shape takes one given value. It does not look inside an object or an array.
struct Judge<'a, 'b> {
    shape: &'b Shape<'a>,
    choices: Vec<HashSet<String>>,
    /// Compiled only if a value gets as far as needing it.
    limits: std::cell::OnceCell<Option<jsonschema::Validator>>,
}

impl<'a, 'b> Judge<'a, 'b> {
    fn new(shape: &'b Shape<'a>) -> Self {
        let choices = shape.choices().map(|choices| choices.iter().map(key).collect()).collect();
        Self { shape, choices, limits: std::cell::OnceCell::new() }
    }

    fn takes(&self, value: &Value) -> bool {
        let compile = || {
            let parts = VALUE_LIMITS.into_iter().flat_map(|keyword| {
                self.shape.get(keyword).map(move |limit| Map::from_iter([(keyword.to_owned(), limit.clone())]))
            });
            let parts: Vec<_> = parts.collect();
            let schema = (!parts.is_empty()).then(|| serde_json::json!({"allOf": parts}))?;
            jsonschema::options().offline().build(&schema).ok()
        };
        self.shape.allows(Type::of(value))
            && self.choices.iter().all(|choices| choices.contains(&key(value)))
            && self.limits.get_or_init(compile).as_ref().is_none_or(|limits| limits.is_valid(value))
    }
}

fn every_value(kind: Type) -> Option<&'static [Value]> {
    static FEW: [Value; 3] = [Value::Bool(true), Value::Bool(false), Value::Null];
    matches!(kind, Type::Boolean | Type::Null).then_some(&FEW)
}

/// The same for `1` and `1.0`.
fn key(value: &Value) -> String {
    value.as_f64().filter(|_| value.is_f64()).map_or_else(|| value.to_string(), |number| number.to_string())
}

fn listed(values: &[&Value]) -> String {
    let shown: Vec<_> = values.iter().take(5).map(|value| value.to_string()).collect();
    let rest = if values.len() > 5 { format!(" and {} more", values.len() - 5) } else { String::new() };
    shown.join(", ") + &rest
}

fn under(step: &str, mut changes: Vec<Change>) -> Vec<Change> {
    changes.iter_mut().for_each(|change| change.place.insert_str(0, step));
    changes
}

#[rustfmt::skip]
const OPAQUE: [&str; 17] = [
    "$ref", "$dynamicRef", "not", "if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas",
    "patternProperties", "propertyNames", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
    "minContains", "maxContains",
];

const VALUE_LIMITS: [&str; 8] =
    ["minLength", "maxLength", "pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];

/// Steps for one comparison. References and unions can make a short schema stand for an enormous one.
const BUDGET: usize = 500_000;
const MAX_DEPTH: usize = 64;
const MAX_CHANGES: usize = 100;
