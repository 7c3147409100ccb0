//! A stream's next event nearly always differs from the last only in its text and its padding, and then need not be
//! parsed.

use crate::base::json::{Cursor, Json};

/// An event's JSON, less its text and any string of padding after that.
#[derive(Default)]
pub struct DeltaTemplate {
    bytes: Vec<u8>,
    /// Where the two were taken out. `None` for a mould that nothing fits.
    gaps: Option<(usize, Option<usize>)>,
}

impl DeltaTemplate {
    /// Both strings lie in `event`.
    pub fn cast(&mut self, event: Json, text: Json, padding: Option<Json>) {
        let (event, text) = (event.bytes(), text.span_in(event.bytes()));
        let padding = padding.map(|padding| padding.span_in(event)).filter(|padding| padding.start >= text.end);
        let cut = padding.clone().unwrap_or(text.end..text.end);
        self.bytes = [&event[..text.start], &event[text.end..cut.start], &event[cut.end..]].concat();
        self.gaps = Some((text.start, padding.map(|padding| padding.start - text.len())));
    }

    /// The event's text, if it fits. One that does not may change what the next means, and so ends the mould.
    pub fn fit<'a>(&mut self, event: Json<'a>) -> Option<Json<'a>> {
        let (gap, padding) = self.gaps.take()?;
        let (text, rest) = string_after(&self.bytes[..gap], event.bytes())?;
        let rest = padding.map_or(Some(rest), |padding| Some(string_after(&self.bytes[gap..padding], rest)?.1))?;
        let end = &self.bytes[padding.unwrap_or(gap)..];
        // Anthropic pads with spaces.
        let is_filled = |byte: &&u8| **byte != b' ';
        (rest == end || rest.iter().filter(is_filled).eq(end.iter().filter(is_filled))).then_some(())?;
        self.gaps = Some((gap, padding));
        Some(text)
    }
}

/// The string that follows `start` in `bytes`, and what follows that.
fn string_after<'a>(start: &[u8], bytes: &'a [u8]) -> Option<(Json<'a>, &'a [u8])> {
    let rest = bytes.strip_prefix(start)?;
    let mut cursor = Cursor::new(rest);
    let string = cursor.value(0).ok().filter(|value| value.is_string())?;
    Some((string, &rest[cursor.at..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_text_and_other_padding_fit() {
        let first = Json::known(br#"{"at":0,"text":"a","end":null,"pad":"x" }"#);
        for (next, text) in [
            (r#"{"at":0,"text":"b\"\\","end":null,"pad":"yy"   }"#, Some("b\"\\")),
            (r#"{"at":1,"text":"b","end":null,"pad":"x"}"#, None),
            (r#"{"at":0,"text":"b","end":"stop","pad":"x"}"#, None),
            (r#"{"at":0,"text":null,"end":null,"pad":"x"}"#, None),
            (r#"{"at":0,"text":"b","call":"c","end":null,"pad":"x"}"#, None),
            (r#"{"at":0,"text":"b","end":null,"pad":"x","usage":"y"}"#, None),
        ] {
            let mut mould = DeltaTemplate::default();
            mould.cast(first, first.get("text").unwrap(), first.get("pad"));
            assert_eq!(mould.fit(Json::known(next.as_bytes())).and_then(Json::text).as_deref(), text, "{next}");
            assert_eq!(mould.fit(first).is_some(), text.is_some());
        }
    }
}
