//! Reads a system prompt for what stays the same in all of one agent's conversations.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::digest::Digest;
use crate::conversation::context::Context;

const MAX_BYTES: usize = 32 << 10;
/// The length of the shortest beginning that can stand for an agent. Each further one is twice as long.
const SHORTEST_BEGINNING: usize = 256;

/// A label that is followed by something about the person whom the agent serves, and that value: one word, and any
/// further ones that do not begin with a small letter.
static PERSONAL_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let labels = "user|username|name|customer|client|caller|member|employee|patient|student|account|company|location|\
                  city|country|timezone|locale|language";
    let labelled = format!(r#"(?:{labels})[*"\\]* ?(?:[:=>]| is )[*"\\]*"#);
    let addressed = "(?:talking|speaking|chatting|working) (?:to|with) |helping |assisting |on behalf of ";
    Regex::new(&format!(r"(?i-u:{labelled}|{addressed}) *[^ ]+(?: +[^ a-z][^ ]*)*")).expect("the pattern is valid")
});

/// The hashes of ever longer beginnings of the system prompt's steady words. The last is that of them all.
pub fn prompt_beginnings(context: &Context) -> Vec<Digest> {
    let text: String = context.request.instructions().take(2).map(|message| message.opening(MAX_BYTES)).collect();
    let steady = steady_words(&text);
    let mut beginnings = Vec::new();
    let mut length = SHORTEST_BEGINNING;
    while length < steady.len() {
        beginnings.push(context.caller.tenant.then(Digest::of(&steady.as_bytes()[..length])));
        length *= 2;
    }
    beginnings.push(context.caller.tenant.then(Digest::of(steady)));
    beginnings
}

/// Leaves out people's names, and the words that are usually dates, ids, paths and addresses.
fn steady_words(text: &str) -> String {
    let varies = |word: &str| {
        word.bytes().any(|byte| byte.is_ascii_digit() || byte == b'/' || byte == b'@')
            || CALENDAR.contains(&word.trim_end_matches([',', '.']))
    };
    PERSONAL_VALUE.replace_all(text, " ").split_whitespace().filter(|word| !varies(word)).collect()
}

const CALENDAR: [&str; 19] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

#[cfg(test)]
mod tests {
    use super::steady_words;

    #[test]
    fn the_person_and_the_day_do_not_count() {
        let forms = [
            "User: {}",
            "**Customer:** {}",
            "The user's name is {}.",
            "You are talking to {}.",
            "<user>{}</user>",
            "user_name={}",
        ];
        for form in forms {
            let steady = |name: &str, day: &str| {
                steady_words(&format!("Be kind on {day}. {} then stop.", form.replace("{}", name)))
            };
            assert_eq!(steady("Alice", "Monday"), steady("Zoë", "Friday"), "{form}");
            assert_eq!(steady("Alice", "Monday"), steady("Bob Ng", "Monday"), "{form}");
        }
    }

    #[test]
    fn the_agents_job_counts() {
        for form in ["You are the {} agent.", "Role: {}", "User: Alice. you handle {}."] {
            assert_ne!(steady_words(&form.replace("{}", "Billing")), steady_words(&form.replace("{}", "Refund")));
        }
    }
}
