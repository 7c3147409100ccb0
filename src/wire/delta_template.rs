//! A shortcut for reading streams.
//!
//! An event nearly always differs from the one before it only in its text and its padding. Comparing the other bytes
//! is much cheaper than parsing them.

use crate::base::json::{Cursor, Json};

/// An event's JSON, less its text and any string of padding after that.
#[derive(Default)]
pub struct DeltaTemplate {
    bytes: Vec<u8>,
    /// `None` while there is no template, so that nothing matches.
    gaps: Option<Gaps>,
    /// Whether the numbers after the text may differ too.
    has_counters: bool,
}

/// The offsets in a template at which strings were taken out.
#[derive(Clone, Copy)]
struct Gaps {
    text: usize,
    padding: Option<usize>,
}

impl DeltaTemplate {
    /// A template for events that hold running counts after their text.
    pub fn with_counters() -> Self {
        Self { has_counters: true, ..Self::default() }
    }

    /// Makes `event` the template. The strings `text` and `padding` must lie in it.
    pub fn learn(&mut self, event: Json, text: Json, padding: Option<Json>) {
        let event = event.bytes();
        let text = text.span_in(event);
        let padding = padding.map(|padding| padding.span_in(event)).filter(|padding| padding.start >= text.end);
        let cut = padding.clone().unwrap_or(text.end..text.end);
        self.bytes = [&event[..text.start], &event[text.end..cut.start], &event[cut.end..]].concat();
        self.gaps = Some(Gaps { text: text.start, padding: padding.map(|padding| padding.start - text.len()) });
    }

    /// Returns the event's text if the event matches the template.
    ///
    /// An event that does not match may change what later ones mean, so the template is then forgotten.
    pub fn match_text<'a>(&mut self, event: Json<'a>) -> Option<Json<'a>> {
        let gaps = self.gaps.take()?;
        let (text, mut rest) = string_after(&self.bytes[..gaps.text], event.bytes())?;
        let mut ending = &self.bytes[gaps.text..];
        if let Some(padding) = gaps.padding {
            rest = string_after(&self.bytes[gaps.text..padding], rest)?.1;
            ending = &self.bytes[padding..];
        }
        if rest != ending && !self.ends_alike(rest, ending) {
            return None;
        }
        self.gaps = Some(gaps);
        Some(text)
    }

    fn ends_alike(&self, one: &[u8], other: &[u8]) -> bool {
        if !self.has_counters {
            // Anthropic pads its events with spaces.
            return without_spaces(one).eq(without_spaces(other));
        }
        // The comparison has no branch, so that it is vectorised. A count that gains a digit makes a new template.
        let is_alike = |(one, other): (&u8, &u8)| (one == other) | (one.is_ascii_digit() & other.is_ascii_digit());
        one.len() == other.len() && one.iter().zip(other).fold(true, |all, pair| all & is_alike(pair))
    }
}

/// If `bytes` are `prefix` and then a JSON string, returns the string and what follows it.
fn string_after<'a>(prefix: &[u8], bytes: &'a [u8]) -> Option<(Json<'a>, &'a [u8])> {
    let rest = bytes.strip_prefix(prefix)?;
    let mut cursor = Cursor::new(rest);
    let string = cursor.value(0).ok().filter(|value| value.is_string())?;
    Some((string, &rest[cursor.at..]))
}

fn without_spaces(bytes: &[u8]) -> impl Iterator<Item = &u8> {
    bytes.iter().filter(|byte| **byte != b' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_text_and_other_padding_match() {
        let first = Json::known(br#"{"at":0,"text":"a","end":null,"pad":"x" }"#);
        for (next, text) in [
            (r#"{"at":0,"text":"b\"\\","end":null,"pad":"yy"   }"#, Some("b\"\\")),
            (r#"{"at":1,"text":"b","end":null,"pad":"x"}"#, None),
            (r#"{"at":0,"text":"b","end":"stop","pad":"x"}"#, None),
            (r#"{"at":0,"text":null,"end":null,"pad":"x"}"#, None),
            (r#"{"at":0,"text":"b","call":"c","end":null,"pad":"x"}"#, None),
            (r#"{"at":0,"text":"b","end":null,"pad":"x","usage":"y"}"#, None),
        ] {
            let mut template = DeltaTemplate::default();
            template.learn(first, first.get("text").unwrap(), first.get("pad"));
            assert_eq!(
                template.match_text(Json::known(next.as_bytes())).and_then(Json::text).as_deref(),
                text,
                "{next}"
            );
            assert_eq!(template.match_text(first).is_some(), text.is_some());
        }
    }
}
