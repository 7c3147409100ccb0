//! A hash of a system prompt that stays the same while only a clock in it moves.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Request;
use crate::base::digest::Digest;
use crate::base::json::Json;
use crate::wire::outline::Message;

/// A date is not left out, because it may be a user's date of birth.
static TIME_OF_DAY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\d\d?:\d\d(:\d\d(\.\d+)?)?").expect("the pattern is valid"));

impl Request {
    /// The hash of the system prompt's text, without any time of day.
    pub fn timeless_instructions(&self) -> Digest {
        let texts = self.instructions().flat_map(Message::texts).filter_map(Json::escaped);
        texts.fold(Digest::default(), |all, text| all.named(TIME_OF_DAY.replace_all(text, b"")))
    }
}
