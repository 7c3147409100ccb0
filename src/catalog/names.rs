//! The list of names that the model reads, grouped by server.

use std::collections::BTreeMap;

use super::search::words;
use crate::wire::Api;
use crate::wire::tools::Tool;

/// A name's server prefix, with its `__`, and the rest.
pub fn split(name: &str) -> (&str, &str) {
    name.rfind("__").filter(|at| *at > 0 && at + 2 < name.len()).map_or(("", name), |at| name.split_at(at + 2))
}

/// One line for each server.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    lines(names.into_iter().map(|name| (name, None)))
}

/// As `list`, and a name that says little gets a few words of its description.
pub fn describe<'a>(api: Api, tools: impl IntoIterator<Item = &'a Tool>) -> String {
    lines(tools.into_iter().map(|tool| (&*tool.name, says_little(&tool.name).then(|| gist(&tool.description(api))))))
}

fn lines<'a>(names: impl Iterator<Item = (&'a str, Option<String>)>) -> String {
    let mut servers = BTreeMap::<&str, String>::new();
    for (name, gist) in names {
        let (prefix, rest) = split(name);
        let line = servers
            .entry(prefix)
            .or_insert_with(|| if prefix.is_empty() { String::new() } else { format!("{prefix}:") });
        line.extend([if line.is_empty() { "" } else { " " }, rest]);
        line.extend(gist.filter(|gist| !gist.is_empty()).map(|gist| format!(" ({gist})")));
    }
    servers.into_values().collect::<Vec<_>>().join("\n")
}

fn says_little(name: &str) -> bool {
    const EMPTY: [&str; 12] =
        ["mcp", "server", "tool", "api", "run", "do", "call", "execute", "exec", "invoke", "action", "op"];
    let mut telling = words(name).filter(|word| word.len() > 2 && !EMPTY.contains(&word.as_str()));
    let first = telling.next();
    telling.all(|word| Some(word) == first)
}

fn gist(description: &str) -> String {
    let sentence = description.trim().split(['.', '\n', '(', ')', '。']).next().unwrap_or_default();
    sentence.split_whitespace().take(6).collect::<Vec<_>>().join(" ").chars().take(48).collect()
}

/// The server prefix of a name, with its `__`. It is empty for a name that has none.
pub fn server_prefix(name: &str) -> &str {
    split(name).0
}
