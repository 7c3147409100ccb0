//! Compares two HTTP requests line by line, within bounds on time and size.

use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use crate::base::json::lexer::{Lexeme, lexemes};

/// How many unchanged lines are shown on each side of a change.
const CONTEXT_LINES: usize = 4;
/// A longer line of text is wrapped, so that a change in it is easy to find.
const LONGEST_LINE: usize = 400;
const DEEPEST_INDENT: usize = 24;
/// A body with more lines is not compared. Lines take several times the memory of their body.
const MOST_LINES: usize = 400_000;
/// After this, the rest of a comparison is still right, but shows whole stretches as replaced.
const PATIENCE: Duration = Duration::from_secs(1);

/// The lines that differ between two texts, with a few around them.
#[derive(Default)]
pub struct Diff {
    pub lines: Vec<DiffLine>,
    pub added: usize,
    pub removed: usize,
}

/// One line of a [`Diff`].
#[derive(Debug, PartialEq, Eq)]
pub enum DiffLine {
    Same(String),
    Added(String),
    Removed(String),
    /// Stands for so many lines that are the same.
    Unchanged(usize),
    /// Stands for so many lines for which there is no room.
    Cut(usize),
}

impl Diff {
    /// Shows at most `room` bytes. Half of them are for the last lines, where a prompt's newest turns are.
    pub fn between(old: &[String], new: &[String], room: usize, deadline: Instant) -> Self {
        let deadline = deadline.min(Instant::now() + PATIENCE);
        // Patience anchors on lines that occur once, such as a tool's name, and not on the many equal brackets.
        let operations = capture_diff_slices_deadline(Algorithm::Patience, old, new, Some(deadline));
        let mut diff = Self::default();
        let mut shown_until = 0;
        for operation in group_diff_ops(operations, CONTEXT_LINES).into_iter().flatten() {
            let (tag, in_old, in_new) = operation.as_tag_tuple();
            if tag == DiffTag::Equal {
                diff.skip(in_old.start.saturating_sub(shown_until));
                diff.lines.extend(old[in_old.clone()].iter().cloned().map(DiffLine::Same));
            } else {
                diff.removed += in_old.len();
                diff.added += in_new.len();
                diff.lines.extend(old[in_old.clone()].iter().cloned().map(DiffLine::Removed));
                diff.lines.extend(new[in_new].iter().cloned().map(DiffLine::Added));
            }
            shown_until = in_old.end;
        }
        diff.skip(old.len().saturating_sub(shown_until));
        diff.cut_to(room);
        diff
    }

    /// All of a text, in at most `room` bytes.
    pub fn whole(lines: &[String], room: usize) -> Self {
        let mut diff = Self { lines: lines.iter().cloned().map(DiffLine::Same).collect(), ..Self::default() };
        diff.cut_to(room);
        diff
    }

    fn skip(&mut self, lines: usize) {
        if lines > 0 {
            self.lines.push(DiffLine::Unchanged(lines));
        }
    }

    fn cut_to(&mut self, room: usize) {
        let first = count_fitting(self.lines.iter(), room / 2);
        let last = self.lines.len() - count_fitting(self.lines.iter().rev(), room / 2);
        if first < last {
            self.lines.splice(first..last, [DiffLine::Cut(last - first)]);
        }
    }
}

fn count_fitting<'a>(lines: impl Iterator<Item = &'a DiffLine>, room: usize) -> usize {
    /// About what the markup of a line takes.
    const MARKUP_BYTES: usize = 16;
    let mut used = 0;
    let fits = |line: &&DiffLine| {
        used += MARKUP_BYTES;
        if let DiffLine::Same(text) | DiffLine::Added(text) | DiffLine::Removed(text) = line {
            used += text.len();
        }
        used <= room
    };
    lines.take_while(fits).count()
}

/// JSON with one value on each line, and a string's own lines apart. Returns `None` if that makes too many lines.
///
/// Keys keep their order, and values their spelling. Commas are left out, or an item added to a list would change the
/// line before it too.
pub fn json_lines(json: &str) -> Option<Vec<String>> {
    let mut lines = Vec::new();
    let mut depth: usize = 0;
    let mut key = String::new();
    for lexeme in lexemes(json.as_bytes()) {
        if let Lexeme::Close(_) = lexeme {
            depth = depth.saturating_sub(1);
        }
        let indent = "  ".repeat(depth.min(DEEPEST_INDENT));
        let mut start = format!("{indent}{}", std::mem::take(&mut key));
        match lexeme {
            Lexeme::Key(name) => key = format!("{}: ", String::from_utf8_lossy(name)),
            Lexeme::Open(bracket) | Lexeme::Close(bracket) => lines.push(format!("{start}{}", char::from(bracket))),
            Lexeme::Text(value) | Lexeme::Scalar(value) => {
                let value = String::from_utf8_lossy(value);
                let mut rest = &*value;
                while !rest.is_empty() && lines.len() <= MOST_LINES {
                    let (line, after) = rest.split_at(first_line_length(rest));
                    lines.push(start + line);
                    start = format!("{indent}  ");
                    rest = after;
                }
            }
        }
        if let Lexeme::Open(_) = lexeme {
            depth += 1;
        }
        if lines.len() > MOST_LINES {
            return None;
        }
    }
    Some(lines)
}

/// A line of a JSON string ends after `\n`. A long one ends after a sentence if it can, because the lines after a change
/// then stay as they were.
fn first_line_length(text: &str) -> usize {
    let longest = &text[..text.floor_char_boundary(LONGEST_LINE)];
    let mut is_escaped = false;
    for (index, byte) in longest.bytes().enumerate() {
        if is_escaped && byte == b'n' {
            return index + 1;
        }
        is_escaped = !is_escaped && byte == b'\\';
    }
    if longest.len() == text.len() {
        return text.len();
    }
    match (longest.find(". "), longest.rfind(' ')) {
        (Some(stop), _) => stop + 2,
        (None, Some(space)) => space + 1,
        (None, None) => longest.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    #[test]
    fn json_keeps_its_order_and_spelling_and_gets_a_line_for_each_value() {
        let lines = json_lines(r#"{"b": [1.50, {}], "a":"one\ntwo\\n\ud83d"}"#).unwrap();
        let expected = ["{", r#"  "b": ["#, "    1.50", "    {", "    }", "  ]", r#"  "a": "one\n"#];
        assert_eq!(lines, [&expected[..], &[r#"    two\\n\ud83d""#, "}"]].concat());
    }

    #[test]
    fn a_long_string_is_wrapped_between_characters_and_loses_nothing() {
        let json = format!("\"{}\"", "€".repeat(1000));
        let lines = json_lines(&json).unwrap();
        assert!(lines.len() > 5);
        assert_eq!(lines.iter().map(|line| line.trim_start()).collect::<String>(), json);
    }

    #[test]
    fn a_body_of_too_many_lines_is_not_laid_out() {
        assert!(json_lines(&format!("\"{}\"", "\\n".repeat(MOST_LINES + 1))).is_none());
    }

    #[test]
    fn unchanged_stretches_are_counted_and_not_shown() {
        let old = numbered(100);
        let mut new = old.clone();
        new[50] = "x".to_owned();
        let diff = Diff::between(&old, &new, 10_000, Instant::now() + PATIENCE);
        assert_eq!((diff.removed, diff.added, diff.lines.len()), (1, 1, 12));
        assert_eq!(diff.lines[0], DiffLine::Unchanged(46));
        assert_eq!(diff.lines[5..7], [DiffLine::Removed("50".to_owned()), DiffLine::Added("x".to_owned())]);
        assert_eq!(diff.lines[11], DiffLine::Unchanged(45));
    }

    #[test]
    fn a_diff_that_has_no_time_or_room_still_shows_both_ends() {
        let diff = Diff::between(&["old".to_owned()], &numbered(10_000), 1000, Instant::now());
        assert_eq!((diff.removed, diff.added), (1, 10_000));
        assert!(diff.lines.len() < 100 && diff.lines.iter().any(|line| matches!(line, DiffLine::Cut(_))));
        assert_eq!(diff.lines.last(), Some(&DiffLine::Added("9999".to_owned())));
    }
}
