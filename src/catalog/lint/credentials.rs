//! Finds credentials in text, and keeps them out of what we print.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

/// What stands in the place of a credential.
pub const REDACTED: &str = "[credential]";

/// A pattern for the names of fields and variables that hold secrets.
const SECRET_NAMES: &str = r"password|passwd|passphrase|secret|(?:api|access|secret|private)[ _-]?key|(?:access|auth|api|bot)[ _-]?token|\btoken";

/// A secret field's preset value is reported only if it has at least this many bytes.
const MIN_SECRET_BYTES: usize = 8;

/// Something in a text that looks like a credential.
struct Credential {
    range: Range<usize>,
    /// What it looks like, in words for a message.
    kind: &'static str,
}

/// The text with a mark in the place of each credential.
pub fn redact(text: &str) -> String {
    let mut ranges: Vec<Range<usize>> = find(text).map(|credential| credential.range).collect();
    ranges.sort_by_key(|range| range.start);
    let mut redacted = String::new();
    let mut done = 0;
    for range in ranges {
        // A range that overlaps the one before it has no text before it, and shares that one's mark.
        if let Some(before) = text.get(done..range.start) {
            redacted += before;
            redacted += REDACTED;
        }
        done = done.max(range.end);
    }
    redacted + text.get(done..).unwrap_or_default()
}

/// A tool's definition with a mark in the place of each credential. It is safe to store, and `lint` still reports the
/// marks.
pub fn redact_definition(definition: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut value = serde_json::from_slice(definition)?;
    redact_value(&mut value, "", "");
    serde_json::to_vec(&value)
}

/// Redacts a value that stands under `key`, in an object that stands under `parent_key`.
fn redact_value(value: &mut Value, parent_key: &str, key: &str) {
    match value {
        Value::Object(members) => {
            for (member_key, member) in members {
                redact_value(member, key, member_key);
            }
        }
        Value::Array(items) => {
            for item in items {
                redact_value(item, key, "");
            }
        }
        Value::String(text) if is_preset_secret(&[parent_key, key], text) => *text = REDACTED.to_owned(),
        Value::String(text) => *text = redact(text),
        _ => {}
    }
}

/// Whether a field of this name holds a secret. A `page_token` does not.
pub fn names_a_secret(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| compile(&format!("(?i)(?:{SECRET_NAMES})$")));
    NAME.is_match(name.as_bytes())
}

/// Calls `report` with the path and the kind of each credential in the keys and strings of `value`, which is at `path`.
pub(super) fn search<'a>(value: &'a Value, path: &mut Vec<Cow<'a, str>>, report: &mut impl FnMut(&[Cow<str>], &str)) {
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                path.push(key.into());
                if let Some(credential) = find(key).next() {
                    report(path, credential.kind);
                }
                search(member, path, report);
                path.pop();
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push(index.to_string().into());
                search(item, path, report);
                path.pop();
            }
        }
        Value::String(text) => {
            if let Some(credential) = find(text).next() {
                report(path, credential.kind);
            } else if text.contains(REDACTED) {
                report(path, "a credential");
            } else if is_preset_secret(path, text) {
                report(path, "a secret field's value");
            }
        }
        _ => {}
    }
}

/// Whether the text at `path` is the `default` or the `const` of a field such as `password`.
fn is_preset_secret(path: &[impl AsRef<str>], text: &str) -> bool {
    let [.., field, keyword] = path else { return false };
    matches!(keyword.as_ref(), "default" | "const")
        && names_a_secret(field.as_ref())
        && text.len() >= MIN_SECRET_BYTES
        && looks_real(text)
}

/// The credentials in a text, pattern by pattern. In each pattern, the first or the second group is the secret itself.
fn find(text: &str) -> impl Iterator<Item = Credential> {
    static PATTERNS: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        let prefixes = "sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|AIza|hf_|npm_|ntn_|gsk_|xai-";
        [
            (format!(r"\b((?:{prefixes})[\w-]{{16,}})"), "an API key"),
            (r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b".into(), "an AWS access key"),
            (r"(-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)*[\w+/=]{16}[\w+/=\s\\]*)".into(), "a private key"),
            (r"\b(?:(?:[Bb]earer|Basic) ([\w.~+/=-]{20,})|(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}))".into(), "a token"),
            (r"://[^\s:/@]*:([^\s/@]{4,})@".into(), "a password in a URL"),
            (format!(r#"(?i)(?:{SECRET_NAMES})["'`]?(?: ?[:=] ?| is )["'`]?([\w.+/=!@#%^&*-]{{8,}})"#), "a secret"),
        ]
        .map(|(pattern, kind)| (compile(&pattern), kind))
    });
    PATTERNS.iter().flat_map(move |(pattern, kind)| {
        pattern.captures_iter(text.as_bytes()).filter_map(move |groups| {
            let range = groups.get(1).or(groups.get(2))?.range();
            let secret = text.get(range.clone())?;
            looks_real(secret).then_some(Credential { range, kind })
        })
    })
}

/// Whether a match seems to be a real secret, rather than a placeholder, a variable's name or plain words.
fn looks_real(secret: &str) -> bool {
    let lower = secret.to_lowercase();
    let is_placeholder =
        ["xxxx", "****", "example", "your", "placeholder", "...", "<", "{"].iter().any(|hint| lower.contains(hint));
    let capitals = secret.bytes().filter(u8::is_ascii_uppercase).count();
    let is_variable = secret.contains('_') && !secret.contains(|c: char| c.is_ascii_lowercase());
    let is_random = secret.contains(|c: char| c.is_ascii_digit()) || capitals * 4 > secret.len();
    is_random && !is_placeholder && !is_variable
}

/// ASCII classes keep the automata small, and find a key that touches text in another script.
fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is a constant")
}
