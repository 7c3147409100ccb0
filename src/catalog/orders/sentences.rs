//! Splits a description into sentences, and notes which of them make up lists.

/// Marks that end a sentence even with no space after them.
const FULL_STOPS: [char; 9] = ['。', '！', '？', '｡', '．', '।', '؟', '۔', '።'];

const BULLETS: [char; 9] = ['-', '*', '•', '+', '–', '·', '・', '→', '✅'];

/// Words after which a full stop does not end the sentence.
const ABBREVIATIONS: [&str; 13] =
    ["e.g", "i.e", "vs", "incl", "approx", "z.b", "bzw", "ggf", "ej", "ex", "es", "bijv", "напр"];

/// One sentence of a description, or one line that has no full stop.
pub struct Sentence<'a> {
    pub text: &'a str,
    /// Whether it is on a line of a list: one with a bullet or a number, or one that follows a heading with no gap.
    pub is_in_list: bool,
    /// Whether it leads in to what follows, as a heading does or a line that ends in a colon.
    pub introduces: bool,
}

pub fn split(description: &str) -> Vec<Sentence<'_>> {
    let mut sentences: Vec<Sentence> = Vec::new();
    let mut is_under_heading = false;
    for line in unwrapped_lines(description) {
        if line.is_empty() {
            is_under_heading = false;
            continue;
        }
        let has_bullet = starts_with_bullet(line);
        if has_bullet
            && let Some(last) = sentences.last_mut()
            && !last.is_in_list
            && last.text.ends_with(char::is_alphanumeric)
        {
            last.introduces = true;
        }
        let is_heading = line.starts_with('#') || line.trim_end_matches('*').ends_with([':', '：']);
        let is_in_list = has_bullet || (is_under_heading && !is_heading);
        let texts = split_line(line);
        let count = texts.len();
        for (index, text) in texts.into_iter().enumerate() {
            sentences.push(Sentence { text, is_in_list, introduces: is_heading && index + 1 == count });
        }
        // A list with bullets ends at the first line that has none.
        is_under_heading = is_heading || (is_under_heading && !has_bullet);
    }
    sentences
}

/// The trimmed lines of a text. A line that goes on with the sentence of the line before is joined to that.
fn unwrapped_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut start = 0;
    for (at, _) in text.match_indices('\n') {
        let before = text[..at].trim_end_matches([' ', '\t', '\r']);
        let after = text[at + 1..].trim_start_matches([' ', '\t']);
        let is_unfinished = before.ends_with(|last: char| last.is_alphanumeric() || last == ',');
        let goes_on = after.starts_with(char::is_lowercase) || (before.ends_with(',') && !starts_with_bullet(after));
        if !(is_unfinished && goes_on) {
            lines.push(text[start..at].trim());
            start = at + 1;
        }
    }
    lines.push(text[start..].trim());
    lines
}

fn starts_with_bullet(line: &str) -> bool {
    let after_number = line.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let is_numbered = after_number.len() < line.len() && after_number.starts_with(['.', ')', '、']);
    is_numbered || (line.starts_with(BULLETS) && !line.starts_with("**"))
}

fn split_line(line: &str) -> Vec<&str> {
    let mut texts = Vec::new();
    let mut start = 0;
    for (at, mark) in line.char_indices() {
        let end = at + mark.len_utf8();
        if FULL_STOPS.contains(&mark) || (matches!(mark, '.' | '!' | '?') && is_end(&line[start..at], &line[end..])) {
            texts.push(line[start..end].trim());
            start = end;
        }
    }
    if start < line.len() {
        texts.push(line[start..].trim());
    }
    texts
}

/// Whether a full stop between these two texts ends a sentence, and is not part of a number or an abbreviation.
fn is_end(before: &str, after: &str) -> bool {
    if !after.starts_with(char::is_whitespace) {
        return false;
    }
    let word = before.rsplit([' ', '(', '\n']).next().unwrap_or_default();
    let is_item_number = word.len() == before.len() && word.bytes().all(|byte| byte.is_ascii_digit());
    let is_initial = word.len() == 1 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_abbreviation = word.len() <= 8 && ABBREVIATIONS.contains(&word.to_lowercase().as_str());
    let list_goes_on = word == "etc" && !after.trim_start().starts_with(char::is_uppercase);
    !list_goes_on && !is_item_number && !is_initial && !is_abbreviation
}
