//! Finds the ways in which a new schema takes less than an old one. What it cannot prove safe, it reports.
//!
//! Each schema is first expanded into [`Shape`]s, one for each way to satisfy it. Then, type by type, whatever an old
//! shape takes must be taken by some new shape. If none takes it all, the changes to the closest one are reported.

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::limits::tightened_limits;
use super::shape::{JsonType, Shape, resolve};
use super::values::{ValueTest, comparable, summarize};
use super::{Change, ChangeKind, Contract};
use crate::catalog::lint::credentials::{names_a_secret, redact};

/// The keywords whose effect we do not work out. They are safe only while they stay as they were.
#[rustfmt::skip]
const OPAQUE_KEYWORDS: [&str; 16] = [
    "$dynamicRef", "not", "if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas",
    "patternProperties", "propertyNames", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
    "minContains", "maxContains",
];

/// The steps that one comparison may take. References and unions can make a short schema stand for an enormous one.
const BUDGET: usize = 500_000;
const MAX_DEPTH: usize = 64;
const MAX_CHANGES: usize = 100;

/// The changes from `old` to `new` that take something away, and changes of default. Their text holds no credential.
pub fn narrowings(old: &Contract, new: &Contract) -> Vec<Change> {
    if old.built_in != new.built_in {
        return vec![Change::new(ChangeKind::Unproven, "the tool's `type` changed")];
    }
    if old.schema == new.schema {
        return Vec::new();
    }
    // OpenAI reads a function with no schema as one with no parameters.
    let no_parameters = serde_json::json!({"type": "object"});
    let old_root = if old.schema.is_null() { &no_parameters } else { &old.schema };
    let new_root = if new.schema.is_null() { &no_parameters } else { &new.schema };
    let mut comparison = Comparison { old_root, new_root, results: HashMap::default(), budget: BUDGET, depth: 0 };
    let mut changes = comparison.compare(&[old_root], &[new_root]);
    for change in &mut changes {
        let lists_secrets = change.kind == ChangeKind::EnumNarrowed && names_a_secret(&change.place);
        change.detail = if lists_secrets { "some values".into() } else { redact(&change.detail) };
        change.place = redact(change.place.trim_start_matches('.'));
    }
    changes
}

/// The state of one walk over two schemas.
struct Comparison<'a> {
    old_root: &'a Value,
    new_root: &'a Value,
    /// The result for each pair that has been compared, by the addresses of its old and its new schemas.
    results: HashMap<[Vec<*const Value>; 2], Vec<Change>>,
    budget: usize,
    depth: usize,
}

/// What has been found so far at one place of the schemas.
#[derive(Default)]
struct Losses<'a> {
    /// The types of which the new schema takes no value at all.
    types: Vec<JsonType>,
    /// The single values that it refuses.
    values: Vec<&'a Value>,
    other_changes: Vec<Change>,
}

impl<'a> Comparison<'a> {
    /// Compares what two schemas ask of one value. Each side is a list of schemas that all apply to it.
    fn compare(&mut self, old: &[&'a Value], new: &[&'a Value]) -> Vec<Change> {
        let pair = [addresses(old), addresses(new)];
        if let Some(changes) = self.results.get(&pair) {
            return changes.clone();
        }
        // A pair counts as unchanged while it is being compared, which is what ends the walk of a recursive schema.
        self.results.insert(pair.clone(), Vec::new());
        self.depth += 1;
        let found = if self.depth < MAX_DEPTH { self.compare_alternatives(old, new) } else { None };
        self.depth -= 1;

        let mut changes = found.unwrap_or_else(|| vec![Change::new(ChangeKind::Unproven, "it is too intricate")]);
        let mut seen = HashSet::default();
        changes.retain(|change| seen.insert(change.clone()));
        changes.sort_by_key(|change| !change.is_breaking());
        changes.truncate(MAX_CHANGES);
        self.results.insert(pair, changes.clone());
        changes
    }

    /// Returns `None` if the budget runs out.
    fn compare_alternatives(&mut self, old: &[&'a Value], new: &[&'a Value]) -> Option<Vec<Change>> {
        let old = Shape::all_of(old, self.old_root, &mut self.budget)?;
        let new = Shape::all_of(new, self.new_root, &mut self.budget)?;
        self.spend(old.len() * new.len())?;

        let new_tests: Vec<ValueTest> = new.iter().map(ValueTest::new).collect();
        let mut losses = Losses::default();
        for shape in &old {
            let old_test = ValueTest::new(shape);
            for kind in JsonType::ALL {
                if shape.allows(kind) {
                    self.compare_type(kind, &old_test, &new_tests, &mut losses)?;
                }
            }
        }

        let mut changes = losses.into_changes();
        if let (Some(before), Some(after)) = (default_of(&old), default_of(&new))
            && comparable(before) != comparable(after)
        {
            changes.push(Change::new(ChangeKind::DefaultChanged, ""));
        }
        Some(changes)
    }

    /// Looks for new shapes that take the values of one type which an old shape takes. Returns `None` if the budget
    /// runs out.
    fn compare_type(
        &mut self,
        kind: JsonType,
        old: &ValueTest<'a, '_>,
        new: &[ValueTest<'a, '_>],
        losses: &mut Losses<'a>,
    ) -> Option<()> {
        let listed_values = old.listed_values(kind);
        if listed_values.as_ref().is_some_and(Vec::is_empty) {
            return Some(());
        }
        let candidates: Vec<&Shape> = new.iter().map(|test| test.shape).filter(|shape| shape.allows(kind)).collect();
        if candidates.is_empty() {
            losses.types.push(kind);
            return Some(());
        }
        let Some(values) = listed_values else {
            losses.other_changes.extend(self.changes_to_closest(old.shape, candidates, Some(kind)));
            return Some(());
        };

        // Where the old shape takes only a few values, each is tried, which is exact.
        self.spend(values.len() * new.len())?;
        // Trying a value settles all about a scalar, but does not look inside an object or an array.
        let unsettled = matches!(kind, JsonType::Object | JsonType::Array).then_some(kind);
        for value in values {
            let mut takers = new.iter().filter(|test| test.takes(value)).map(|test| test.shape).peekable();
            if takers.peek().is_none() {
                losses.values.push(value);
            }
            losses.other_changes.extend(self.changes_to_closest(old.shape, takers, unsettled));
        }
        Some(())
    }

    /// The changes from `old` to the candidate that is most like it, for values of one type. With no type, only the
    /// opaque keywords are compared.
    fn changes_to_closest<'b>(
        &mut self,
        old: &Shape<'a>,
        candidates: impl IntoIterator<Item = &'b Shape<'a>>,
        kind: Option<JsonType>,
    ) -> Vec<Change>
    where
        'a: 'b,
    {
        let mut closest: Option<Vec<Change>> = None;
        for new in candidates {
            let mut changes = self.compare_opaque_keywords(old, new);
            if let Some(kind) = kind {
                changes.extend(self.compare_shapes(old, new, kind));
            }
            if changes.is_empty() {
                return changes;
            }
            if closest.as_ref().is_none_or(|closest| distance(&changes) < distance(closest)) {
                closest = Some(changes);
            }
        }
        closest.unwrap_or_default()
    }

    fn compare_shapes(&mut self, old: &Shape<'a>, new: &Shape<'a>, kind: JsonType) -> Vec<Change> {
        let mut changes = tightened_limits(old, new, kind);
        if let (None, Some(choices)) = (old.choices().next(), new.choices().next()) {
            let choices = summarize(&choices.iter().collect::<Vec<_>>());
            changes.push(Change::new(ChangeKind::EnumNarrowed, format!("values other than {choices}")));
        }
        match kind {
            JsonType::Object => changes.extend(self.compare_fields(old, new)),
            JsonType::Array => changes.extend(self.compare_items(old, new)),
            _ => {}
        }
        changes
    }

    fn compare_items(&mut self, old: &Shape<'a>, new: &Shape<'a>) -> Vec<Change> {
        let old_items: Vec<&Value> = old.get("items").collect();
        let new_items: Vec<&Value> = new.get("items").collect();
        let mut changes = Vec::new();
        // Older drafts describe a tuple with a list here, which we do not work out.
        if new_items.iter().any(|items| items.is_array()) && old_items != new_items {
            changes.push(Change::new(ChangeKind::Unproven, "`items` changed"));
        }
        changes.extend(placed_under("[]", self.compare(&old_items, &new_items)));
        changes
    }

    fn compare_fields(&mut self, old: &Shape<'a>, new: &Shape<'a>) -> Vec<Change> {
        let mut changes = Vec::new();
        for name in old.fields() {
            self.budget = self.budget.saturating_sub(1);
            let found = if new.names_field(name) {
                self.compare(&old.field(name), &new.field(name))
            } else {
                vec![Change::new(ChangeKind::FieldRemoved, "")]
            };
            changes.extend(placed_under(&format!(".{name}"), found));
        }

        let was_required: HashSet<&str> = old.required().collect();
        for name in new.required().filter(|name| !was_required.contains(name)) {
            changes.extend(placed_under(&format!(".{name}"), vec![Change::new(ChangeKind::NewlyRequired, "")]));
        }

        let old_others = old.other_fields();
        let new_others = new.other_fields();
        if refuses_all(&new_others) && !refuses_all(&old_others) {
            changes.push(Change::new(ChangeKind::TypeNarrowed, "unknown fields"));
        } else {
            changes.extend(placed_under(".*", self.compare(&old_others, &new_others)));
        }
        changes
    }

    fn compare_opaque_keywords(&self, old: &Shape<'a>, new: &Shape<'a>) -> Vec<Change> {
        let mut changed = Vec::new();
        if self.has_new_unresolved_reference(old, new) {
            changed.push("$ref");
        }
        changed.extend(OPAQUE_KEYWORDS.into_iter().filter(|keyword| self.may_be_stricter(keyword, old, new)));
        changed.into_iter().map(|keyword| Change::new(ChangeKind::Unproven, format!("`{keyword}` changed"))).collect()
    }

    /// A reference that we can follow is part of the shape already. Any other could point to anything.
    fn has_new_unresolved_reference(&self, old: &Shape<'a>, new: &Shape<'a>) -> bool {
        let mut unresolved = new.get("$ref").filter(|reference| resolve(self.new_root, reference).is_none());
        unresolved.any(|reference| old.get("$ref").all(|known| known != reference))
    }

    fn may_be_stricter(&self, keyword: &str, old: &Shape<'a>, new: &Shape<'a>) -> bool {
        let before: Vec<&Value> = old.get(keyword).collect();
        let after: Vec<&Value> = new.get(keyword).collect();
        if before != after {
            // Dropping a keyword loosens the schema, unless that hands its fields or items over to a stricter one.
            return !after.is_empty() || matches!(keyword, "patternProperties" | "prefixItems");
        }
        // The same text means something else if a definition that it refers to has changed.
        let has_reference = after.iter().any(|value| value.to_string().contains("\"$ref\""));
        has_reference && ["$defs", "definitions"].iter().any(|key| self.old_root.get(key) != self.new_root.get(key))
    }

    /// Takes steps from the budget. Returns `None` if too few are left.
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(steps)?;
        Some(())
    }
}

impl Losses<'_> {
    fn into_changes(self) -> Vec<Change> {
        let mut changes = self.other_changes;
        if !self.types.is_empty() {
            let lost = JsonType::ALL.into_iter().filter(|kind| self.types.contains(kind));
            let names: Vec<&str> = lost.map(JsonType::plural).collect();
            changes.push(Change::new(ChangeKind::TypeNarrowed, names.join(", ")));
        }
        if !self.values.is_empty() {
            changes.push(Change::new(ChangeKind::EnumNarrowed, summarize(&self.values)));
        }
        changes
    }
}

fn addresses(schemas: &[&Value]) -> Vec<*const Value> {
    schemas.iter().map(|schema| std::ptr::from_ref(*schema)).collect()
}

fn default_of<'a>(shapes: &[Shape<'a>]) -> Option<&'a Value> {
    shapes.iter().find_map(|shape| shape.get("default").next())
}

/// Orders lists of changes, first by how many are breaking and then by how many there are.
fn distance(changes: &[Change]) -> impl Ord {
    (changes.iter().filter(|change| change.is_breaking()).count(), changes.len())
}

/// Whether one of the schemas is `false`, which no value fits.
fn refuses_all(schemas: &[&Value]) -> bool {
    schemas.iter().any(|schema| **schema == false)
}

/// Puts one more step, such as `.name` or `[]`, before the place of each change.
fn placed_under(step: &str, mut changes: Vec<Change>) -> Vec<Change> {
    for change in &mut changes {
        change.place.insert_str(0, step);
    }
    changes
}
