//! Checks a call's arguments against its tool's schema.

use std::sync::Arc;

use jsonschema::Validator;
use serde::Serialize;
use serde_json::Value;

use super::effort::Branching;
use crate::base::digest::Digest;
use crate::base::lru::{Lru, lru};
use crate::wire::Api;
use crate::wire::tools::Tool;

/// Compiled schemas, by their tools' identities.
#[derive(Clone)]
pub struct Checker(Lru<Digest, (Option<Compiled>, usize)>);

type Compiled = (Arc<Validator>, Branching);

#[derive(Debug, PartialEq, Eq)]
pub enum Fit {
    Valid,
    /// The tool has no schema, or it does not compile. A `$ref` to another document never does. Or the check
    /// could take too long.
    Unchecked,
    Invalid(Vec<Problem>),
}

/// It names no value, so that it stays short whatever the arguments hold.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub path: String,
    pub problem: String,
}

impl Default for Checker {
    fn default() -> Self {
        Self(lru(24 << 20, |(_, schema_bytes)| schema_bytes * COMPILED_GROWTH))
    }
}

impl Checker {
    pub fn check(&self, api: Api, tool: &Tool, arguments: &[u8]) -> Fit {
        let compile = || {
            let schema = serde_json::from_slice(tool.schema(api)?.bytes()).ok()?;
            let validator = jsonschema::options().should_validate_formats(false).build(&schema).ok()?;
            Some((Arc::new(validator), Branching::of(&schema)))
        };
        let (Some((validator, branching)), _) = self.0.get_with(tool.identity, || (compile(), tool.json.len())) else {
            return Fit::Unchecked;
        };
        let whole = |problem| Fit::Invalid(vec![Problem { path: String::new(), problem }]);
        let arguments = match serde_json::from_slice::<Value>(arguments) {
            Ok(arguments) => arguments,
            Err(error) => return whole(format!("not JSON: {error}")),
        };
        match branching.effort(&arguments) {
            effort if effort > MOST_CHECKED => return Fit::Unchecked,
            _ if validator.is_valid(&arguments) => return Fit::Valid,
            effort if effort > MOST_EXPLAINED => return whole("does not fit the schema".to_owned()),
            _ => {}
        }
        let short = |text: String| text.chars().take(200).collect();
        let problems = validator.iter_errors(&arguments).take(MOST_PROBLEMS);
        let problem = |error: jsonschema::ValidationError| Problem {
            path: short(error.instance_path().to_string()),
            problem: short(error.masked().to_string()),
        };
        Fit::Invalid(problems.map(problem).collect())
    }
}

const MOST_PROBLEMS: usize = 5;
const MOST_CHECKED: u64 = 100_000;
/// Listing the problems keeps every failed alternative in memory.
const MOST_EXPLAINED: u64 = 300;

/// About how much larger a schema is once compiled.
const COMPILED_GROWTH: usize = 8;
