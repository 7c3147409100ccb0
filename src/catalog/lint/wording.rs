//! Rules about names and prose. They know English cues and some Chinese ones, so they only ever warn.

use std::sync::LazyLock;

use regex::Regex;

use super::{Rule, ToolFindings};
use crate::catalog::contract::Contract;

/// Words that introduce an example, and how many bytes after one of them still count as part of it.
const EXAMPLE_CUES: [&str; 9] = ["e.g", "eg.", "eg:", "example", "such as", "like ", "例如", "比如", "示例"];
const CUE_REACH: usize = 120;

/// Words that could be in the name of any tool.
const CATCH_ALLS: &str = "do run exec execute call invoke handle handler process perform manage manager action \
    operation op task tool tools function func fn helper util utils utility misc general generic main my the \
    thing things stuff anything everything something data info api request command test new all it";

/// Words that say something only beside an object, or a server's name.
const BARE_VERBS: &str = "get set put post list search find query lookup fetch read write create add update edit \
    delete remove send check item items object record records result";

pub fn check(contract: &Contract, findings: &mut ToolFindings) {
    let (server, short_name) = contract.name.rsplit_once("__").unwrap_or(("", &contract.name));
    let name_words = words(short_name);
    // A server's name gives `crm__search` an object, which a bare `search` lacks.
    let has_object = !server.is_empty() || contract.namespace.is_some();
    if name_words.iter().all(|word| is_filler(word) || (!has_object && is_among(word, BARE_VERBS))) {
        findings.add(Rule::VagueName, &["name"], "does not say what the tool acts on");
    }
    check_description(&contract.description, &name_words, findings);
}

fn check_description(description: &str, name_words: &[String], findings: &mut ToolFindings) {
    let new_words =
        words(description).into_iter().filter(|word| word.len() > 2 && word != "the" && !name_words.contains(word));
    if description.trim().is_empty() {
        findings.add(Rule::ThinDescription, &["description"], "is missing");
    } else if new_words.count() < 2 {
        findings.add(Rule::ThinDescription, &["description"], "says little more than the name");
    } else if let Some(missing) = missing_scope(description) {
        findings.add(Rule::UnscopedDescription, &["description"], format!("does not say {missing}"));
    }
    if let Some(message) = live_data(description) {
        findings.add(Rule::LiveData, &["description"], message);
    }
}

/// Whether a word of a name says nothing at all: a single letter, a number, or a word such as `handler`.
fn is_filler(word: &str) -> bool {
    word.len() < 2 || word.parse::<u32>().is_ok() || is_among(word, CATCH_ALLS)
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The words of a text in lower case. Each ideograph is a word. Unlike the search, this splits digits from letters, so
/// that `tool2` is seen to be as vague as `tool`.
pub fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for letter in text.chars() {
        if letter.is_alphanumeric() {
            match words.last_mut() {
                Some(word) if !starts_word(previous, letter) => word.extend(letter.to_lowercase()),
                _ => words.push(letter.to_lowercase().collect()),
            }
        }
        previous = letter;
    }
    words
}

fn starts_word(previous: char, letter: char) -> bool {
    const IDEOGRAPHS: std::ops::RangeInclusive<char> = '\u{3040}'..='\u{9fff}';
    !previous.is_alphanumeric()
        || IDEOGRAPHS.contains(&previous)
        || IDEOGRAPHS.contains(&letter)
        || (previous.is_lowercase() && letter.is_uppercase())
        || previous.is_numeric() != letter.is_numeric()
}

/// A message about what the text holds that will differ tomorrow, or for the next user.
pub fn live_data(text: &str) -> Option<&'static str> {
    static LIVE: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (
                r"(?:today|current (?:date|time|year|month)|当前(?:时间|日期)|今天)(?:'s date| and time)?(?: is|:|：|是|为) ?(?:[a-z]+,? ){0,2}[0-9]|\b(?:as of|last updated|generated (?:at|on)):? (?:[a-z]+ )?[0-9]",
                "holds the present date or time",
            ),
            (r"20[0-9]{2}-[0-9]{2}-[0-9]{2}[t ][0-9]{2}:[0-9]{2}", "holds a timestamp"),
            (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "holds an id"),
            (
                r"\bcurrently (?:has |have |holds |contains )?[0-9]|\b(?:current (?:user|balance|directory|branch)|working directory)(?:: | is [/$0-9])|\b(?:logged|signed) in as\b",
                "holds the state of one user or moment",
            ),
        ]
        .map(|(pattern, what)| (compile(pattern), what))
    });
    let text = text.to_lowercase();
    for (pattern, message) in LIVE.iter() {
        if pattern.find_iter(&text).any(|found| !is_illustration(&text, found.start())) {
            return Some(message);
        }
    }
    None
}

/// Whether the text at `at` only shows what a value looks like.
fn is_illustration(text: &str, at: usize) -> bool {
    follows(text, at, &EXAMPLE_CUES) || follows(text, at, &["format", "格式"])
}

/// Whether the text lists all the values that a field may have.
pub fn lists_choices(text: &str) -> bool {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#"['"`][a-z0-9_./+-]+['"`]"#;
        let any = format!(r"(?:{quoted}|[a-z0-9_/+-]+)");
        let cue = r"\bone of(?: the following)?:?|\b(?:valid|allowed|possible|supported|accepted|available) [a-z]+(?: are:?|:)|\b(?:options|choices|values)(?: are:?|:)|可选值[:：]?";
        let next = r"(?:, ?(?:or )?| or | ?\| ?|、|，)";
        // The alternatives match, in order: "one of: a, b", "'a' or 'b'", "either 'a', 'b'" and "(a, b or c)".
        compile(&format!(
            r"(?:{cue})[ \n(\[-]*(?:{quoted}|{any}{next}{any}(?:{next}|[.)\]]|$))|{quoted},? or {quoted}|\b(?:either|must be|can be):? {quoted}{next}{quoted}|[:(] ?{any}(?:, {any})+,? or {any}(?:[.)]|$)"
        ))
    });
    let text = text.to_lowercase();
    let is_open_ended = [" etc", "...", "…"].iter().any(|hint| text.contains(hint));
    !is_open_ended && LIST.find_iter(&text).any(|found| !follows(&text, found.end(), &EXAMPLE_CUES))
}

/// What a description leaves unsaid about when the tool applies, in words for a message.
fn missing_scope(description: &str) -> Option<&'static str> {
    static WHEN: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"\b(?:when|whenever|if|before|after|useful|ideal|best for|perfect for|(?:use|used|call) (?:this|it|to|for))\b|用于|适用|当|如果",
        )
    });
    static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"\b(?:not|no|never|only|cannot|instead|except|unless|without|avoid|rather|at most|up to|limited|must)\b|n['’]t\b|不|仅|只|无法|必须",
        )
    });
    let text = description.to_lowercase();
    match (WHEN.is_match(&text), LIMIT.is_match(&text)) {
        (true, true) => None,
        (true, false) => Some("where the tool stops"),
        (false, true) => Some("when to use the tool"),
        (false, false) => Some("when to use the tool, or where it stops"),
    }
}

/// Whether one of the cues stands shortly before `at`.
fn follows(text: &str, at: usize, cues: &[&str]) -> bool {
    let before = &text[text.floor_char_boundary(at.saturating_sub(CUE_REACH))..at];
    cues.iter().any(|cue| before.contains(cue))
}

/// An ASCII word boundary keeps the fast engine in use on text that is not ASCII.
fn compile(pattern: &str) -> Regex {
    Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).expect("the pattern is a constant")
}
