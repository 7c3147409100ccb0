//! `warmfront diff`.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::lint::{counted, read_tools, shown};
use crate::catalog::contract::{self, Change, ChangeKind, Contract};
use crate::catalog::lint::credentials::redact;
use crate::wire::identity::identity;

#[derive(Args)]
pub struct Diff {
    /// The tools as they were, in any form that lint reads
    old: PathBuf,
    /// The tools as they will be
    new: PathBuf,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Diff) -> anyhow::Result<ExitCode> {
    let verdict = Verdict::new(&read_by_name(&options.old)?, &read_by_name(&options.new)?);
    super::print(if options.json { serde_json::to_string_pretty(&verdict)? + "\n" } else { verdict.text()? })?;
    Ok(ExitCode::from(u8::from(verdict.breaking > 0)))
}

/// Each tool with its position in its file.
type Tools = BTreeMap<String, (usize, Contract)>;

fn read_by_name(path: &Path) -> anyhow::Result<Tools> {
    let mut tools = Tools::new();
    for (position, contract) in read_tools(path)?.into_iter().enumerate() {
        let name = contract.full_name();
        let is_new = tools.insert(name.clone(), (position, contract)).is_none();
        ensure!(is_new, "cannot use {}: two tools are named {}; rename one", path.display(), shown(&redact(&name)));
    }
    Ok(tools)
}

#[derive(Serialize)]
struct Verdict {
    breaking: usize,
    compatible: usize,
    reordered: bool,
    cache: Cache,
    /// The breaking ones first.
    changes: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    tool: String,
    #[serde(flatten)]
    change: Change,
    message: String,
    breaking: bool,
    cache: Cache,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Cache {
    Kept,
    /// The meaning is the same, so the proxy sends the tools as it did before.
    LostDirect,
    Lost,
}

impl Verdict {
    fn new(old: &Tools, new: &Tools) -> Self {
        let mut changes = Vec::new();
        for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
            let (found, cache) = match (old.get(name), new.get(name)) {
                (Some((_, old)), Some((_, new))) => compare(old, new),
                (Some(_), None) => (vec![Change::new(ChangeKind::ToolRemoved, "")], Cache::Lost),
                (None, _) => (vec![Change::new(ChangeKind::ToolAdded, "")], Cache::Lost),
            };
            changes.extend(found.into_iter().map(|change| Entry {
                tool: redact(name),
                message: change.to_string(),
                breaking: change.is_breaking(),
                change,
                cache,
            }));
        }
        changes.sort_by_key(|entry| !entry.breaking);

        let mut positions: Vec<_> = old.iter().filter_map(|(name, (at, _))| Some((at, new.get(name)?.0))).collect();
        positions.sort_unstable();
        let reordered = !positions.is_sorted_by_key(|(_, now)| now);
        let at_least = if reordered { Cache::LostDirect } else { Cache::Kept };
        let cache = changes.iter().map(|entry| entry.cache).fold(at_least, Cache::max);
        let breaking = changes.iter().filter(|entry| entry.breaking).count();
        Self { breaking, compatible: changes.len() - breaking, reordered, cache, changes }
    }

    fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let heading = |entry: &Entry| match (entry.breaking, entry.cache) {
            (true, _) => "These break saved calls, and lose the cache:",
            (false, Cache::Lost) => "These are compatible, but lose the cache:",
            (false, _) => "These are compatible, and lose the cache only without warmfront:",
        };
        let mut entries: Vec<_> = self.changes.iter().collect();
        entries.sort_by_key(|entry| (!entry.breaking, entry.cache != Cache::Lost));
        for group in entries.chunk_by(|a, b| heading(a) == heading(b)) {
            writeln!(text, "{}", heading(group[0]))?;
            for Entry { tool, change, message, .. } in group {
                writeln!(text, "  {}: {} [{}]", shown(tool), shown(message), change.kind.code())?;
            }
            writeln!(text)?;
        }
        if self.reordered {
            writeln!(text, "The tools are in another order, which loses the cache only without warmfront.\n")?;
        }
        let cache = match self.cache {
            Cache::Kept => "The cache is kept",
            Cache::LostDirect => "The cache is kept through warmfront, and lost without it",
            Cache::Lost => "The cached prefix is written anew, unless every changed tool is deferred",
        };
        writeln!(text, "{}, {} compatible. {cache}.", counted(self.breaking, "breaking change"), self.compatible)?;
        Ok(text)
    }
}

fn compare(old: &Contract, new: &Contract) -> (Vec<Change>, Cache) {
    let (before, now) = (old.definition(), new.definition());
    if before == now {
        return (Vec::new(), Cache::Kept);
    }
    if identity(&before).is_some_and(|before| Some(before) == identity(&now)) {
        return (vec![Change::new(ChangeKind::Respelled, "")], Cache::LostDirect);
    }
    let mut changes = contract::changes(old, new);
    let parts = [
        (old.description != new.description, "description"),
        (old.schema != new.schema && changes.is_empty(), "schema's text"),
        (old.extras != new.extras, "options"),
    ];
    let parts: Vec<_> = parts.into_iter().filter(|(differs, _)| *differs).map(|(_, part)| part).collect();
    if !parts.is_empty() {
        changes.push(Change::new(ChangeKind::Reworded, parts.join(" and ")));
    }
    (changes, Cache::Lost)
}
