//! A schema with its references followed and its unions multiplied out.

use serde_json::{Map, Value};

/// How many references and unions are followed, one inside another, before we give up.
const MAX_DEPTH: usize = 32;

/// One way to satisfy a schema. It is a list of parts, each a set of keywords, and a value must fit every part.
#[derive(Clone, Default)]
pub struct Shape<'a>(Vec<&'a Map<String, Value>>);

impl<'a> Shape<'a> {
    /// The ways to satisfy all of `schemas`, or `None` once `budget` is spent. `oneOf` is read as `anyOf`.
    pub fn all_of(schemas: &[&'a Value], root: &'a Value, budget: &mut usize) -> Option<Vec<Self>> {
        let mut expansion = Expansion { root, budget, depth: 0 };
        let mut shapes = vec![Self::default()];
        for schema in schemas {
            shapes = expansion.require(&shapes, schema)?;
        }
        Some(shapes)
    }

    /// The keyword's value in each part that has it.
    pub fn get(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter_map(move |part| part.get(keyword))
    }

    /// Whether the `type` of every part admits values of this type.
    pub fn allows(&self, kind: JsonType) -> bool {
        self.get("type").all(|stated| match stated {
            Value::Array(names) => names.iter().any(|name| kind.falls_under(name)),
            name => kind.falls_under(name),
        })
    }

    /// Each list of values that the shape is limited to.
    pub fn choices(&self) -> impl Iterator<Item = &'a [Value]> {
        let lists = self.get("enum").filter_map(Value::as_array).map(Vec::as_slice);
        self.get("const").map(std::slice::from_ref).chain(lists)
    }

    /// Whether any part lists this field in its `properties`.
    pub fn names_field(&self, name: &str) -> bool {
        self.get("properties").any(|properties| properties.get(name).is_some())
    }

    /// The names of the fields that the parts list in their `properties`.
    pub fn fields(&self) -> impl Iterator<Item = &'a str> {
        self.get("properties").filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }

    /// What each part asks of the field, whether it names it or not.
    pub fn field(&self, name: &str) -> Vec<&'a Value> {
        let mut schemas = Vec::new();
        for part in &self.0 {
            if let Some(schema) = part.get("properties").and_then(|properties| properties.get(name)) {
                schemas.push(schema);
            } else if let Some(schema) = part.get("additionalProperties")
                && !part.contains_key("patternProperties")
            {
                schemas.push(schema);
            }
        }
        schemas
    }

    /// The names of the fields that any part requires.
    pub fn required(&self) -> impl Iterator<Item = &'a str> {
        self.get("required").filter_map(Value::as_array).flatten().filter_map(Value::as_str)
    }

    /// The schemas of fields that `properties` does not name.
    pub fn other_fields(&self) -> Vec<&'a Value> {
        self.get("additionalProperties").chain(self.get("unevaluatedProperties")).collect()
    }
}

/// The type of a JSON value. Numbers are split into fractions and integers, so that each value has exactly one type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JsonType {
    Object,
    Array,
    String,
    Fraction,
    Integer,
    Boolean,
    Null,
}

impl JsonType {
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

    /// The words for values of this type in a message.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Object => "objects",
            Self::Array => "arrays",
            Self::String => "strings",
            Self::Fraction => "fractions",
            Self::Integer => "integers",
            Self::Boolean => "booleans",
            Self::Null => "null",
        }
    }

    /// Whether a schema whose `type` is this name takes values of this type.
    fn falls_under(self, name: &Value) -> bool {
        match self {
            Self::Object => name == "object",
            Self::Array => name == "array",
            Self::String => name == "string",
            Self::Fraction => name == "number",
            Self::Integer => name == "integer" || name == "number",
            Self::Boolean => name == "boolean",
            Self::Null => name == "null",
        }
    }
}

/// Expands schemas into shapes. Each method returns `None` once the budget is spent or the schema is too deep.
struct Expansion<'a, 'b> {
    root: &'a Value,
    budget: &'b mut usize,
    depth: usize,
}

impl<'a> Expansion<'a, '_> {
    /// The ways to satisfy one schema.
    fn expand(&mut self, schema: &'a Value) -> Option<Vec<Shape<'a>>> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        *self.budget = self.budget.checked_sub(1)?;
        let Some(keywords) = schema.as_object() else {
            // Nothing satisfies the schema `false`, and anything satisfies `true`.
            return Some(if schema == false { Vec::new() } else { vec![Shape::default()] });
        };

        self.depth += 1;
        let mut shapes = vec![Shape(vec![keywords])];
        if let Some(target) = keywords.get("$ref").and_then(|reference| resolve(self.root, reference)) {
            shapes = self.require(&shapes, target)?;
        }
        if let Some(Value::Array(parts)) = keywords.get("allOf") {
            for part in parts {
                shapes = self.require(&shapes, part)?;
            }
        }
        for keyword in ["anyOf", "oneOf"] {
            if let Some(Value::Array(branches)) = keywords.get(keyword) {
                let mut alternatives = Vec::new();
                for branch in branches {
                    alternatives.extend(self.expand(branch)?);
                }
                shapes = self.product(&shapes, &alternatives)?;
            }
        }
        self.depth -= 1;
        Some(shapes)
    }

    /// The ways to satisfy one of `shapes` and `schema` as well.
    fn require(&mut self, shapes: &[Shape<'a>], schema: &'a Value) -> Option<Vec<Shape<'a>>> {
        let more = self.expand(schema)?;
        self.product(shapes, &more)
    }

    /// Joins every shape on the left with every shape on the right.
    fn product(&mut self, left: &[Shape<'a>], right: &[Shape<'a>]) -> Option<Vec<Shape<'a>>> {
        let mut shapes = Vec::new();
        for Shape(one) in left {
            for Shape(other) in right {
                *self.budget = self.budget.checked_sub(1 + one.len() + other.len())?;
                shapes.push(Shape([&one[..], other].concat()));
            }
        }
        Some(shapes)
    }
}

/// The target of a `$ref`. Only a pointer into the same schema is followed. Nothing is ever fetched.
pub fn resolve<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}
