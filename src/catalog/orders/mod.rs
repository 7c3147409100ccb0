//! Finds a tool's *standing orders*: the sentences of its description that say when the model must call it.
//!
//! A name tells the model what a tool is for, but not that it must "call this whenever the user mentions a lawyer". So
//! such sentences stand beside a deferred tool's name. What a description says about arguments, results and next steps
//! is left out, because the model reads that when it loads the tool.

mod cues;
mod language;
mod sentences;
#[cfg(test)]
mod tests;
mod vocabulary;

use foldhash::HashSet;

use self::cues::{Cue, Cues};
use self::sentences::Sentence;
use super::names::short_name;

/// So many characters are kept of text in a language that we cannot judge. Of a longer text we keep the start and the
/// end, where authors put what matters most.
const MAX_UNJUDGED_CHARACTERS: usize = 600;

/// Words are taken to be the same if they begin with so many equal characters, so that "issue" matches "issues".
const STEM_CHARACTERS: usize = 4;

/// A description with more characters than this in its orders is a manual. If it has a clear order too, or names other
/// tools, then its doubtful sentences are about the steps that follow a call.
const MAX_CHARACTERS_IN_DOUBT: usize = 250;

/// How surely a sentence tells the model when to call the tool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    NoOrder,
    Doubtful,
    Order,
}

/// The standing orders in a tool's description, on one line. It is empty if there are none.
pub fn find(name: &str, description: &str) -> String {
    let sentences = sentences::split(description);
    let name = cues::normalize(short_name(name));
    let mut verdicts = vec![Verdict::NoOrder; sentences.len()];
    let mut unjudged = Vec::new();
    // A list shares the verdict on the sentence that leads in to it.
    let mut lead_in = Verdict::NoOrder;
    for (index, sentence) in sentences.iter().enumerate() {
        let words = cues::normalize(sentence.text);
        let cues = Cues::of(&words);
        let verdict = judge(sentence, &words, cues, &name);
        if lead_in != Verdict::NoOrder && (sentence.is_in_list || sentences[index - 1].introduces) {
            verdicts[index] = verdict.max(lead_in);
            continue;
        }
        verdicts[index] = verdict;
        lead_in = if sentence.introduces && !cues.has(Cue::Consequence) { verdict } else { Verdict::NoOrder };
        if index > 0 && cues.has(Cue::RefersBack) {
            verdicts[index - 1] = verdicts[index - 1].max(verdict);
        }
        if !language::is_known(sentence.text, &words) {
            unjudged.push(index);
        }
    }
    let least = least_verdict_kept(description, &sentences, &verdicts);
    let mut kept: Vec<bool> = verdicts.iter().map(|verdict| *verdict >= least).collect();
    keep_unjudged(&sentences, &unjudged, &mut kept);

    let mut seen = HashSet::default();
    let texts = sentences.iter().zip(kept).filter(|(sentence, is_kept)| *is_kept && seen.insert(sentence.text));
    let words: Vec<&str> = texts.flat_map(|(sentence, _)| sentence.text.split_whitespace()).collect();
    words.join(" ")
}

/// Doubtful sentences are kept, except in a manual.
fn least_verdict_kept(description: &str, sentences: &[Sentence], verdicts: &[Verdict]) -> Verdict {
    let found = sentences.iter().zip(verdicts).filter(|(_, verdict)| **verdict != Verdict::NoOrder);
    let length: usize = found.map(|(sentence, _)| sentence.text.chars().count()).sum();
    let is_manual = length > MAX_CHARACTERS_IN_DOUBT
        && (verdicts.contains(&Verdict::Order) || !named_tools(description).is_empty());
    if is_manual { Verdict::Order } else { Verdict::Doubtful }
}

/// `words` is the sentence and `name` is the tool's, both normalized.
fn judge(sentence: &Sentence, words: &str, cues: Cues, name: &str) -> Verdict {
    let named_tools = named_tools(sentence.text);
    let names_itself = named_tools.iter().any(|tool| tool.ends_with(name));
    let names_another = !named_tools.is_empty() && !names_itself;
    // "Each send_mail call" and "call send_mail again" are about how to use a tool that the model has chosen already.
    let is_about_its_calls = words.contains(&format!("{name}call")) || cues.has(Cue::Repetition);
    if names_itself && is_about_its_calls && !cues.has(Cue::Order) {
        return Verdict::NoOrder;
    }
    let calls_this = cues.has(Cue::ThisTool) || (names_itself && cues.has(Cue::Call));
    let has_duty = cues.has(Cue::Duty) || cues.has(Cue::Emphasis);
    if cues.has(Cue::Order) || (has_duty && (calls_this || cues.has(Cue::Trigger))) {
        return if names_another && !cues.has(Cue::Trigger) { Verdict::Doubtful } else { Verdict::Order };
    }
    // Unless it speaks of this tool, a sentence with another's name or an argument in it is about how to go on.
    if !calls_this && (names_another || cues.has(Cue::Mechanics)) {
        let is_in_doubt = cues.has(Cue::Trigger) && cues.has(Cue::Call) && !names_another;
        return if is_in_doubt { Verdict::Doubtful } else { Verdict::NoOrder };
    }
    let is_imperative = calls_this || cues.opens_with(Cue::Call);
    if gives_occasion(cues, is_imperative) {
        if !sentence.introduces && only_repeats_name(words, name) {
            return Verdict::NoOrder;
        }
        if is_imperative || (cues.has(Cue::Trigger) && !sentence.introduces) {
            return Verdict::Order;
        }
        return Verdict::Doubtful;
    }
    let supports = [Cue::Call, Cue::Occasion, Cue::Dialogue, Cue::Means];
    let lays_a_duty = has_duty && (cues.opens_with(Cue::Duty) || supports.into_iter().any(|cue| cues.has(cue)));
    let is_the_only_way = cues.has(Cue::Means) && (cues.has(Cue::Every) || cues.has(Cue::Occasion));
    let lists_cases = is_imperative && sentence.introduces && cues.has(Cue::Every);
    let lists_triggers = words.starts_with(" trigger") && sentence.text.contains(':');
    if lays_a_duty || is_the_only_way || lists_cases || lists_triggers { Verdict::Doubtful } else { Verdict::NoOrder }
}

/// Whether a sentence names a time or a condition for a call.
fn gives_occasion(cues: Cues, is_imperative: bool) -> bool {
    cues.has(Cue::Trigger)
        || (is_imperative && cues.has(Cue::Occasion))
        || (cues.opens_with(Cue::Occasion) && cues.has(Cue::Call))
}

/// The words of a sentence that are spelled like a tool's name, as `get_user` and `'get-user'` are, normalized.
fn named_tools(sentence: &str) -> Vec<String> {
    let is_quote = |letter| matches!(letter, '\'' | '`');
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-') || is_quote(letter);
    let mut tokens = sentence.split(|letter| !is_in_name(letter)).peekable();
    let mut names = Vec::new();
    while let Some(token) = tokens.next() {
        let is_quoted = token.starts_with(is_quote) && token.ends_with(is_quote);
        let is_quoted_name = is_quoted && (token.contains('-') || tokens.peek() == Some(&"tool"));
        if is_quoted_name || token.trim_matches('_').contains('_') {
            names.push(cues::normalize(token));
        }
    }
    names
}

/// Whether a sentence says no more than the name does, as "Use it when the user asks to list issues" for `list_issues`.
fn only_repeats_name(words: &str, name: &str) -> bool {
    let stem = |word: &str| word.chars().take(STEM_CHARACTERS).collect::<String>();
    let name_stems: Vec<String> = name.split_whitespace().map(stem).collect();
    let mut telling = words.split_whitespace().filter(|word| !language::is_filler(word)).peekable();
    telling.peek().is_some() && telling.all(|word| name_stems.contains(&stem(word)))
}

/// Marks the sentences to keep of those whose language we cannot judge. `unjudged` holds their indexes.
fn keep_unjudged(sentences: &[Sentence], unjudged: &[usize], kept: &mut [bool]) {
    let length = |index: usize| sentences[index].text.chars().count();
    let unjudged_length: usize = unjudged.iter().map(|&index| length(index)).sum();
    let whole_length: usize = (0..sentences.len()).map(length).sum();
    // The rest of such a description is likely to be in the same language, in sentences too short to tell.
    if whole_length <= MAX_UNJUDGED_CHARACTERS && unjudged_length * 2 > whole_length {
        kept.fill(true);
        return;
    }
    let mut before = 0;
    for &index in unjudged {
        let after = unjudged_length - before - length(index);
        if before.min(after) < MAX_UNJUDGED_CHARACTERS / 2 {
            kept[index] = true;
        }
        before += length(index);
    }
}
