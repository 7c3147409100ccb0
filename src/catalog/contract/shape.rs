//! A schema with its references followed and its unions multiplied out.

use serde_json::{Map, Value};

/// One way to satisfy a schema: a value must fit every part.
#[derive(Clone, Default)]
pub struct Shape<'a>(Vec<&'a Map<String, Value>>);

impl<'a> Shape<'a> {
    /// The ways to satisfy all of `schemas`, or `None` once `budget` is spent. `oneOf` is read as `anyOf`.
    pub fn all_of(schemas: &[&'a Value], root: &'a Value, budget: &mut usize) -> Option<Vec<Self>> {
        let mut expansion = Expansion { root, budget, depth: 0 };
        schemas.iter().try_fold(vec![Self::default()], |shapes, schema| {
            let more = expansion.expand(schema)?;
            expansion.product(&shapes, &more)
        })
    }

    /// The keyword's value in each part that has it.
    pub fn get(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |part| part.get(keyword))
    }

    pub fn allows(&self, kind: Type) -> bool {
        let is_named = |name: &Value| name == kind.name() || (kind == Type::Integer && name == "number");
        self.get("type").all(|names| names.as_array().map_or(is_named(names), |names| names.iter().any(is_named)))
    }

    /// Each list of values that the shape is limited to.
    pub fn choices(&self) -> impl Iterator<Item = &'a [Value]> {
        let lists = self.get("enum").filter_map(Value::as_array).map(Vec::as_slice);
        self.get("const").map(std::slice::from_ref).chain(lists)
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a str> {
        self.get("properties").filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }

    /// What each part asks of the field, whether it names it or not.
    pub fn field(&self, name: &str) -> Vec<&'a Value> {
        let asked = |part: &&'a Map<String, Value>| {
            let named = part.get("properties").and_then(|properties| properties.get(name));
            named.or_else(|| part.get("additionalProperties").filter(|_| !part.contains_key("patternProperties")))
        };
        self.0.iter().filter_map(asked).collect()
    }

    pub fn required(&self) -> impl Iterator<Item = &'a str> {
        self.get("required").filter_map(Value::as_array).flatten().filter_map(Value::as_str)
    }

    /// The schemas of fields that `properties` does not name.
    pub fn other_fields(&self) -> Vec<&'a Value> {
        self.get("additionalProperties").chain(self.get("unevaluatedProperties")).collect()
    }

    /// The tightest bound that the keywords set, times `sign` so that more is always tighter, and whether it
    /// excludes itself.
    pub fn bound(&self, inclusive: &str, exclusive: &str, sign: f64) -> Option<(f64, bool)> {
        // Draft 4 makes a bound exclusive with `true`.
        let is_flagged = self.get(exclusive).any(|flag| flag == true);
        let inclusive = self.get(inclusive).filter_map(Value::as_f64).map(|bound| (bound * sign, is_flagged));
        let exclusive = self.get(exclusive).filter_map(Value::as_f64).map(|bound| (bound * sign, true));
        inclusive.chain(exclusive).reduce(|a, b| if b > a { b } else { a })
    }
}

/// `Fraction` is the numbers that are not integers, so that the types are disjoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Object,
    Array,
    String,
    Fraction,
    Integer,
    Boolean,
    Null,
}

impl Type {
    pub const ALL: [Self; 7] =
        [Self::Object, Self::Array, Self::String, Self::Fraction, Self::Integer, Self::Boolean, Self::Null];

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Object(_) => Self::Object,
            Value::Array(_) => Self::Array,
            Value::String(_) => Self::String,
            Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() != 0.0) => Self::Fraction,
            Value::Number(_) => Self::Integer,
            Value::Bool(_) => Self::Boolean,
            Value::Null => Self::Null,
        }
    }

    pub fn name(self) -> &'static str {
        ["object", "array", "string", "number", "integer", "boolean", "null"][self as usize]
    }

    pub fn plural(self) -> &'static str {
        ["objects", "arrays", "strings", "fractions", "integers", "booleans", "null"][self as usize]
    }
}

struct Expansion<'a, 'b> {
    root: &'a Value,
    budget: &'b mut usize,
    depth: usize,
}

impl<'a> Expansion<'a, '_> {
    fn expand(&mut self, schema: &'a Value) -> Option<Vec<Shape<'a>>> {
        *self.budget = self.budget.checked_sub(1).filter(|_| self.depth < MAX_DEPTH)?;
        let Some(keywords) = schema.as_object() else {
            return Some(if schema == false { Vec::new() } else { vec![Shape::default()] });
        };
        self.depth += 1;
        let list = |keyword| keywords.get(keyword).and_then(Value::as_array);
        let target = keywords.get("$ref").and_then(|reference| resolve(self.root, reference));
        let mut shapes = vec![Shape(vec![keywords])];
        for part in target.into_iter().chain(list("allOf").into_iter().flatten()) {
            let more = self.expand(part)?;
            shapes = self.product(&shapes, &more)?;
        }
        for branches in ["anyOf", "oneOf"].into_iter().filter_map(list) {
            let more = branches.iter().map(|branch| self.expand(branch)).collect::<Option<Vec<_>>>()?.concat();
            shapes = self.product(&shapes, &more)?;
        }
        self.depth -= 1;
        Some(shapes)
    }

    fn product(&mut self, left: &[Shape<'a>], right: &[Shape<'a>]) -> Option<Vec<Shape<'a>>> {
        let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left, right)));
        let joined = pairs.map(|(left, right)| {
            *self.budget = self.budget.checked_sub(1 + left.0.len() + right.0.len())?;
            Some(Shape([&left.0[..], &right.0].concat()))
        });
        joined.collect()
    }
}

/// Only a pointer into the same schema is followed. Nothing is ever fetched.
pub fn resolve<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

const MAX_DEPTH: usize = 32;
