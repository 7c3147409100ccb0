//! Finds credentials in text, and keeps them out of what we print.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

pub fn redact(text: &str) -> String {
    let mut ranges: Vec<_> = find(text).map(|(range, _)| range).collect();
    ranges.sort_by_key(|range| range.start);
    let (mut redacted, mut done) = (String::new(), 0);
    for range in ranges {
        if let Some(before) = text.get(done..range.start) {
            redacted += before;
            redacted += REDACTED;
        }
        done = done.max(range.end);
    }
    redacted + text.get(done..).unwrap_or_default()
}

/// A definition with a mark in place of each credential, which `search` still finds.
pub fn redact_definition(definition: &[u8]) -> serde_json::Result<Vec<u8>> {
    fn walk(value: &mut Value, path: [&str; 2]) {
        match value {
            Value::Object(members) => members.iter_mut().for_each(|(key, member)| walk(member, [path[1], key])),
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, [path[1], ""])),
            Value::String(text) if is_preset_secret(&path, text) => *text = REDACTED.to_owned(),
            Value::String(text) => *text = redact(text),
            _ => {}
        }
    }
    let mut value = serde_json::from_slice(definition)?;
    walk(&mut value, [""; 2]);
    serde_json::to_vec(&value)
}

/// Whether a field of this name holds a secret. A `page_token` does not.
pub fn names_a_secret(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| compile(&format!("(?i)(?:{SECRET_NAMES})$")));
    NAME.is_match(name.as_bytes())
}

/// Calls `found` with the place and the kind of each credential in the keys and strings of `value`.
pub(super) fn search<'a>(value: &'a Value, path: &mut Vec<Cow<'a, str>>, found: &mut impl FnMut(&[Cow<str>], &str)) {
    let children: Vec<(Cow<str>, _)> = match value {
        Value::Object(members) => members.iter().map(|(key, member)| (key.into(), member)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string().into(), item)).collect(),
        Value::String(text) => {
            let preset = || is_preset_secret(path, text).then_some("a secret field's value");
            let marked = text.contains(REDACTED).then_some("a credential");
            return find(text)
                .next()
                .map(|(_, what)| what)
                .or(marked)
                .or_else(preset)
                .map_or((), |what| found(path, what));
        }
        _ => return,
    };
    for (key, child) in children {
        let in_key = find(&key).next();
        path.push(key);
        if let Some((_, what)) = in_key {
            found(path, what);
        }
        search(child, path, found);
        path.pop();
    }
}

fn is_preset_secret(path: &[impl AsRef<str>], text: &str) -> bool {
    let is_preset = |keyword: &str| matches!(keyword, "default" | "const");
    matches!(path, [.., field, keyword] if is_preset(keyword.as_ref()) && names_a_secret(field.as_ref()))
        && text.len() >= 8
        && is_real(text)
}

fn find(text: &str) -> impl Iterator<Item = (Range<usize>, &'static str)> {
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
        .map(|(pattern, what)| (compile(&pattern), what))
    });
    PATTERNS.iter().flat_map(move |(pattern, what)| {
        pattern.captures_iter(text.as_bytes()).filter_map(move |groups| {
            let range = groups.get(1).or(groups.get(2))?.range();
            is_real(text.get(range.clone())?).then_some((range, *what))
        })
    })
}

/// Neither a placeholder nor plain words.
fn is_real(secret: &str) -> bool {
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

const REDACTED: &str = "[credential]";
const SECRET_NAMES: &str = r"password|passwd|passphrase|secret|(?:api|access|secret|private)[ _-]?key|(?:access|auth|api|bot)[ _-]?token|\btoken";
