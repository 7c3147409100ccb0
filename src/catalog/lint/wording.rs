//! Rules about names and prose. They know English cues and some Chinese ones, so they only ever warn.

use std::sync::LazyLock;

use regex::Regex;

use super::{Report, Rule};
use crate::catalog::contract::Contract;

pub fn check(contract: &Contract, report: &mut Report) {
    let (server, name) = contract.name.rsplit_once("__").unwrap_or(("", &contract.name));
    let name = words(name);
    // A server's name gives `crm__search` an object, which a bare `search` lacks.
    let has_object = !server.is_empty() || contract.namespace.is_some();
    let is_empty = |word: &String| {
        let is_in = |list: &str| list.split(' ').any(|listed| listed == word);
        word.len() < 2 || word.parse::<u32>().is_ok() || is_in(CATCH_ALLS) || (!has_object && is_in(BARE_VERBS))
    };
    if name.iter().all(is_empty) {
        report.add(Rule::VagueName, &["name"], "does not say what the tool acts on");
    }

    let description = &contract.description;
    let added = words(description).into_iter().filter(|word| word.len() > 2 && word != "the" && !name.contains(word));
    if description.trim().is_empty() {
        report.add(Rule::ThinDescription, &["description"], "is missing");
    } else if added.count() < 2 {
        report.add(Rule::ThinDescription, &["description"], "says little more than the name");
    } else if let Some(lack) = missing_scope(description) {
        report.add(Rule::UnscopedDescription, &["description"], format!("does not say {lack}"));
    }
    if let Some(what) = live_data(description) {
        report.add(Rule::LiveData, &["description"], what);
    }
}

/// Lowercase words, split at punctuation and at camel case. Each ideograph is a word.
pub fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in text.chars() {
        let is_ideograph = |c| ('\u{3040}'..='\u{9fff}').contains(&c);
        let goes_on = previous.is_alphanumeric()
            && !(is_ideograph(c) || is_ideograph(previous))
            && !(previous.is_lowercase() && c.is_uppercase())
            && previous.is_numeric() == c.is_numeric();
        match words.last_mut() {
            _ if !c.is_alphanumeric() => {}
            Some(word) if goes_on => word.extend(c.to_lowercase()),
            _ => words.push(c.to_lowercase().collect()),
        }
        previous = c;
    }
    words
}

/// What the text holds that will differ tomorrow, or for the next user.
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
    let is_sample = |at| follows(&text, at, &EXAMPLE_CUES) || follows(&text, at, &["format", "格式"]);
    let is_live = |pattern: &Regex| pattern.find_iter(&text).any(|found| !is_sample(found.start()));
    LIVE.iter().find(|(pattern, _)| is_live(pattern)).map(|(_, what)| *what)
}

/// Whether the text lists all the values that a field may have.
pub fn lists_choices(text: &str) -> bool {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#"['"`][a-z0-9_./+-]+['"`]"#;
        let any = format!(r"(?:{quoted}|[a-z0-9_/+-]+)");
        let cue = r"\bone of(?: the following)?:?|\b(?:valid|allowed|possible|supported|accepted|available) [a-z]+(?: are:?|:)|\b(?:options|choices|values)(?: are:?|:)|可选值[:：]?";
        let next = r"(?:, ?(?:or )?| or | ?\| ?|、|，)";
        compile(&format!(
            r"(?:{cue})[ \n(\[-]*(?:{quoted}|{any}{next}{any}(?:{next}|[.)\]]|$))|{quoted},? or {quoted}|\b(?:either|must be|can be):? {quoted}{next}{quoted}|[:(] ?{any}(?:, {any})+,? or {any}(?:[.)]|$)"
        ))
    });
    let text = text.to_lowercase();
    let is_open_ended = [" etc", "...", "…"].iter().any(|hint| text.contains(hint));
    !is_open_ended && LIST.find_iter(&text).any(|found| !follows(&text, found.end(), &EXAMPLE_CUES))
}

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
    let before = &text[text.floor_char_boundary(at.saturating_sub(120))..at];
    cues.iter().any(|cue| before.contains(cue))
}

/// An ASCII word boundary keeps the fast engine in use on text that is not ASCII.
fn compile(pattern: &str) -> Regex {
    Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).expect("the pattern is a constant")
}

const EXAMPLE_CUES: [&str; 9] = ["e.g", "eg.", "eg:", "example", "such as", "like ", "例如", "比如", "示例"];
const CATCH_ALLS: &str = "do run exec execute call invoke handle handler process perform manage manager action \
    operation op task tool tools function func fn helper util utils utility misc general generic main my the \
    thing things stuff anything everything something data info api request command test new all it";
const BARE_VERBS: &str = "get set put post list search find query lookup fetch read write create add update edit \
    delete remove send check item items object record records result";
