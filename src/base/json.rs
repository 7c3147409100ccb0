//! Finds the spans of JSON values without building them, so that whatever we do not touch keeps its bytes.
//!
//! The structure is checked. The insides of strings are not: a lone surrogate is the provider's to judge.

use std::borrow::Cow;

use memchr::memchr;

/// The bytes of one well-formed value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

/// A key with its value.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub key: Json<'a>,
    pub value: Json<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not valid JSON")]
    Malformed,
    #[error("it is nested too deeply")]
    TooDeep,
}

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut cursor = Cursor::new(bytes);
        let value = cursor.value(DEEPEST)?;
        cursor.finish().map(|()| value)
    }

    /// For bytes that were parsed before, or that we wrote. Reading malformed ones gives less, and never panics.
    pub fn known(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Empty unless this is an object.
    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        let mut cursor = Cursor::new(self.0);
        let mut more = cursor.enter(b'{', b'}') == Ok(true);
        std::iter::from_fn(move || {
            let key = more.then(|| cursor.key())?.ok()?;
            let value = cursor.value(DEEPEST).ok()?;
            more = cursor.next(b'}') == Ok(true);
            Some(Member { key, value })
        })
    }

    /// Empty unless this is an array.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> {
        let mut cursor = Cursor::new(self.0);
        let mut more = cursor.enter(b'[', b']') == Ok(true);
        std::iter::from_fn(move || {
            let value = more.then(|| cursor.value(DEEPEST))?.ok()?;
            more = cursor.next(b']') == Ok(true);
            Some(value)
        })
    }

    /// An array from the start of its first object on. That is enough to read its members, and spares finding its end.
    pub fn opening_object(self) -> Option<Self> {
        Some(Self(self.0.strip_prefix(b"[")?.trim_ascii_start())).filter(|first| first.is_object())
    }

    /// The values of several keys, in one pass. Null counts as absent, and the last of a repeated key wins.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Option<Self>; N] {
        pick(self.members(), keys)
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.pick([key])[0]
    }

    pub fn at(self, path: &[&str]) -> Option<Self> {
        path.iter().try_fold(self, |value, key| value.get(key))
    }

    /// A string's bytes between its quotes, still escaped.
    pub fn escaped(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")
    }

    /// `None` unless this is a string of valid Unicode.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let inner = self.escaped()?;
        match inner.contains(&b'\\') {
            false => std::str::from_utf8(inner).ok().map(Cow::Borrowed),
            true => serde_json::from_slice(self.0).ok().map(Cow::Owned),
        }
    }

    pub fn string(self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    /// Whether this is the string `word`, however it is escaped.
    pub fn is(self, word: &str) -> bool {
        self.escaped().is_some_and(|inner| {
            inner == word.as_bytes()
                || (inner.len() > word.len() && inner.contains(&b'\\') && self.text().is_some_and(|text| text == word))
        })
    }

    pub fn number<T: std::str::FromStr>(self) -> Option<T> {
        std::str::from_utf8(self.0).ok()?.parse().ok()
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_empty_array(self) -> bool {
        Cursor::new(self.0).enter(b'[', b']') == Ok(false)
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    /// Where this value lies in `outer`, which must contain it.
    pub fn span_in(self, outer: &[u8]) -> std::ops::Range<usize> {
        let start = self.0.as_ptr().addr() - outer.as_ptr().addr();
        start..start + self.0.len()
    }
}

/// The same questions, of a value that may be absent.
pub trait Maybe<'a>: Copy {
    fn json(self) -> Option<Json<'a>>;

    fn is(self, word: &str) -> bool {
        self.json().is_some_and(|value| value.is(word))
    }

    fn is_true(&self) -> bool {
        self.json().is_some_and(Json::is_true)
    }

    fn get(self, key: &str) -> Option<Json<'a>> {
        self.json()?.get(key)
    }

    fn string(self) -> Option<String> {
        self.json()?.string()
    }

    /// A short string, such as a type's name. Empty for anything else.
    fn word(self) -> Cow<'a, str> {
        self.json().and_then(Json::text).unwrap_or_default()
    }

    fn count(self) -> Option<u64> {
        self.json()?.number()
    }

    fn elements(self) -> impl Iterator<Item = Json<'a>> {
        self.json().into_iter().flat_map(Json::elements)
    }
}

impl<'a> Maybe<'a> for Option<Json<'a>> {
    fn json(self) -> Self {
        self
    }
}

#[inline]
pub fn pick<'a, const N: usize>(members: impl Iterator<Item = Member<'a>>, keys: [&str; N]) -> [Option<Json<'a>>; N] {
    let mut found = [None; N];
    for Member { key, value } in members {
        let inner = key.escaped().unwrap_or_default();
        // Comparing the first byte in line spares nearly every call to `memcmp`.
        let plain =
            keys.iter().position(|wanted| wanted.as_bytes().first() == inner.first() && wanted.as_bytes() == inner);
        let is_escaped = || inner.iter().fold(false, |found, byte| found | (*byte == b'\\'));
        if let Some(at) = plain.or_else(|| is_escaped().then(|| keys.iter().position(|wanted| key.is(wanted)))?) {
            found[at] = Some(value).filter(|value| !value.is_null());
        }
    }
    found
}

/// A JSON string for `text`.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Walks a document. It is public so that a reader can jump over bytes that it recognises.
pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// Steps into an object or array, and says whether it has anything in it.
    #[inline]
    pub fn enter(&mut self, open: u8, close: u8) -> Result<bool, Error> {
        self.expect(open)?;
        let empty = self.peek() == Some(close);
        self.at += usize::from(empty);
        Ok(!empty)
    }

    /// Steps over a comma and says so, or out of the object or array.
    #[inline]
    pub fn next(&mut self, close: u8) -> Result<bool, Error> {
        let byte = self.peek();
        self.at += 1;
        match byte {
            Some(b',') => Ok(true),
            Some(byte) if byte == close => Ok(false),
            _ => Err(Error::Malformed),
        }
    }

    /// Reads a key and its colon.
    #[inline]
    pub fn key(&mut self) -> Result<Json<'a>, Error> {
        self.expect(b'"')?;
        let start = self.at - 1;
        self.skip_string()?;
        let key = Json(&self.bytes[start..self.at]);
        self.expect(b':').map(|()| key)
    }

    /// Reads a value of at most `depth` levels.
    #[inline]
    pub fn value(&mut self, depth: usize) -> Result<Json<'a>, Error> {
        self.peek();
        let start = self.at;
        self.skip_value(depth.min(DEEPEST))?;
        Ok(Json(&self.bytes[start..self.at]))
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        self.peek().map_or(Ok(()), |_| Err(Error::Malformed))
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<(), Error> {
        if self.peek() != Some(byte) {
            return Err(Error::Malformed);
        }
        self.at += 1;
        Ok(())
    }

    /// Most values are strings, which need no call.
    #[inline(always)]
    fn skip_value(&mut self, depth: usize) -> Result<(), Error> {
        if self.peek() != Some(b'"') {
            return self.skip_other(depth);
        }
        self.at += 1;
        self.skip_string()
    }

    fn skip_other(&mut self, depth: usize) -> Result<(), Error> {
        match self.peek().ok_or(Error::Malformed)? {
            open @ (b'{' | b'[') => {
                let depth = depth.checked_sub(1).ok_or(Error::TooDeep)?;
                let close = if open == b'{' { b'}' } else { b']' };
                let mut more = self.enter(open, close)?;
                while more {
                    if open == b'{' {
                        self.key()?;
                    }
                    self.skip_value(depth)?;
                    more = self.next(close)?;
                }
                Ok(())
            }
            _ => self.skip_scalar(),
        }
    }

    /// From after the opening quote to after the closing one: the first quote behind an even run of backslashes.
    #[inline(always)]
    fn skip_string(&mut self) -> Result<(), Error> {
        loop {
            let rest = &self.bytes[self.at..];
            let quote = find_quote(rest).ok_or(Error::Malformed)?;
            self.at += quote + 1;
            if quote == 0
                || rest[quote - 1] != b'\\'
                || rest[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0
            {
                return Ok(());
            }
        }
    }

    fn skip_scalar(&mut self) -> Result<(), Error> {
        let rest = &self.bytes[self.at..];
        let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        self.at += length;
        match &rest[..length] {
            b"true" | b"false" | b"null" | [b'0'..=b'9'] => Ok(()),
            [b'1'..=b'9', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => Ok(()),
            other => serde_json::from_slice::<serde::de::IgnoredAny>(other).map(drop).map_err(|_| Error::Malformed),
        }
    }
}

/// Most strings are keys and names, which end before a vector search has started up.
#[inline]
fn find_quote(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    let Some(head) = bytes.first_chunk::<16>() else { return bytes.iter().position(|byte| *byte == b'"') };
    let differences = u128::from_le_bytes(*head) ^ (ONES * u128::from(b'"'));
    match differences.wrapping_sub(ONES) & !differences & (ONES << 7) {
        0 => memchr(b'"', &bytes[16..]).map(|at| at + 16),
        found => Some(found.trailing_zeros() as usize / 8),
    }
}

/// No setting lets a walk recurse further, so that none can overflow the stack.
const DEEPEST: usize = 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_serde_on_what_is_well_formed() {
        let document = br#" {"a\"b":[1,-2.5e3,true,null,{}],"c":"x\\","long string here":"0123456789abcdef\"g"} "#;
        assert!(Json::parse(document).is_ok());
        for cut in 0..document.len() {
            let without = [&document[..cut], &document[cut + 1..]].concat();
            for broken in [&document[..cut], &without] {
                if serde_json::from_slice::<serde_json::Value>(broken).is_ok() {
                    assert!(Json::parse(broken).is_ok(), "{}", String::from_utf8_lossy(broken));
                }
            }
        }
        for broken in ["", "{", "[1,]", r#"{"a":1,}"#, r#"{"a" 1}"#, "01", "1.", "nul", "[1]]", "NaN", "\"a"] {
            assert_eq!(Json::parse(broken.as_bytes()), Err(Error::Malformed), "{broken}");
        }
    }

    #[test]
    fn keeps_lone_surrogates_and_reads_escaped_keys() {
        let json = Json::parse(br#"{"\u0074ext":"\ud83d","n":1,"n":2,"gone":null}"#).unwrap();
        let [text, n, gone] = json.pick(["text", "n", "gone"]);
        assert_eq!(text.unwrap().bytes(), br#""\ud83d""#);
        assert_eq!((text.string(), n.count(), gone), (None, Some(2), None));
    }

    #[test]
    fn refuses_deep_nesting_without_overflowing() {
        assert_eq!(Json::parse("[".repeat(1_000_000).as_bytes()), Err(Error::TooDeep));
    }
}
