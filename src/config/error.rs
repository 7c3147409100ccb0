//! Mistakes in a TOML file, each with its line and the likely fix.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

/// A mistake in the settings, in words for the operator.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(super) String);

/// A file's text, kept so that a later check can still name a line.
#[derive(Default)]
pub(super) struct Document {
    path: PathBuf,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Error> {
        match std::fs::read_to_string(path) {
            Ok(text) => Ok(Self { path: path.into(), text }),
            Err(error) => Err(Error(format!("cannot read {}: {error}", path.display()))),
        }
    }

    pub fn built_in(name: &str, text: &str) -> Self {
        Self { path: name.into(), text: text.into() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(&self.text).map_err(|error| self.error(error.span().unwrap_or(0..0), with_fix(error.message())))
    }

    /// A path in a file is relative to that file, or with `~` to the user's home.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let at_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        at_home.unwrap_or_else(|| self.path.parent().unwrap_or(Path::new("")).join(path))
    }

    /// Names the line's key but never quotes the line, whose value may be a password.
    pub fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        let before = self.text.get(..span.start).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default();
        let key = line.split_once('=').map(|(key, _)| format!("{}: ", key.trim())).unwrap_or_default();
        Error(format!("{}:{}: {key}{message}", self.path.display(), before.matches('\n').count() + 1))
    }
}

/// The candidate that `typed` is most likely a slip for.
pub(super) fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&typed, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// Serde quotes the unknown word first, and then those that it expected.
fn with_fix(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(typed) = quoted.next() else { return message.into() };
    if !message.starts_with("unknown ") {
        return message.into();
    }
    let is_key = message.starts_with("unknown field");
    let homes = homes(typed);
    if is_key && !homes.is_empty() {
        return format!("`{typed}` is in the wrong place; it belongs {}", homes.join(" or "));
    }
    match nearest(typed, quoted) {
        Some(fix) => format!("unknown {} `{typed}`; did you mean `{fix}`?", if is_key { "key" } else { "value" }),
        None => message.replacen("field", "key", 1).replacen("variant", "value", 1),
    }
}

/// Where the commented file has `key`. A line added at a file's end falls into its last section.
fn homes(key: &str) -> Vec<String> {
    let mut place = "above the first [section]".to_owned();
    let mut homes = Vec::new();
    for line in SETTINGS.lines().map(|line| line.trim_start_matches("# ")) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [header, ..] if header.starts_with('[') => place = format!("under {}", header.replace("local", "NAME")),
            [name, "=", ..] if name == key => homes.push(place.clone()),
            _ => {}
        }
    }
    homes
}

const SETTINGS: &str = include_str!("../../config/warmfront.toml");
