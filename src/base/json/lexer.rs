//! Cuts JSON into its lexemes in one pass, for code that goes through a whole document at every depth.

use memchr::memchr2;

/// The smallest parts of a document, each with its bytes. Commas, colons and white space are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lexeme<'a> {
    /// `{` or `[`.
    Open(u8),
    /// `}` or `]`.
    Close(u8),
    /// A member's name, with its quotes.
    Key(&'a [u8]),
    /// A string that is a value, with its quotes.
    Text(&'a [u8]),
    /// A number, `true`, `false` or `null`.
    Scalar(&'a [u8]),
}

/// It checks nothing, and comes to an end on any bytes.
pub fn lexemes(mut rest: &[u8]) -> impl Iterator<Item = Lexeme<'_>> {
    std::iter::from_fn(move || {
        let start = rest.iter().position(|byte| !is_separator(*byte))?;
        rest = &rest[start..];
        let length = match rest[0] {
            b'{' | b'[' | b'}' | b']' => 1,
            b'"' => string_length(rest),
            _ => rest.iter().take_while(|byte| !is_separator(**byte) && !b"{[]}\"".contains(byte)).count(),
        };
        let bytes;
        (bytes, rest) = rest.split_at(length);
        Some(match bytes[0] {
            bracket @ (b'{' | b'[') => Lexeme::Open(bracket),
            bracket @ (b'}' | b']') => Lexeme::Close(bracket),
            b'"' if rest.trim_ascii_start().starts_with(b":") => Lexeme::Key(bytes),
            b'"' => Lexeme::Text(bytes),
            _ => Lexeme::Scalar(bytes),
        })
    })
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b',' || byte == b':'
}

/// The length of the string that `bytes` begins with, or of all of them if it never ends.
fn string_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if bytes[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}
