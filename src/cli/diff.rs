//! `warmfront diff`, which says whether new tool definitions break saved calls or lose the cache.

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

/// The options of `warmfront diff`.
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

/// Prints the changes, and fails if any of them is breaking.
pub fn run(options: &Diff) -> anyhow::Result<ExitCode> {
    let report = DiffReport::new(&read_by_name(&options.old)?, &read_by_name(&options.new)?);
    super::print(if options.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.text()? })?;
    Ok(if report.breaking > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

type ToolsByName = BTreeMap<String, ListedTool>;

struct ListedTool {
    /// Where the tool stands in its file.
    position: usize,
    contract: Contract,
}

fn read_by_name(path: &Path) -> anyhow::Result<ToolsByName> {
    let mut tools = ToolsByName::new();
    for (position, contract) in read_tools(path)?.into_iter().enumerate() {
        let name = contract.full_name();
        let is_new = !tools.contains_key(&name);
        ensure!(is_new, "cannot use {}: two tools are named {}; rename one", path.display(), shown(&redact(&name)));
        tools.insert(name, ListedTool { position, contract });
    }
    Ok(tools)
}

/// All that the command prints. Its fields are those of the JSON output.
#[derive(Serialize)]
struct DiffReport {
    breaking: usize,
    compatible: usize,
    reordered: bool,
    /// The worst effect of any change.
    cache: CacheEffect,
    /// The breaking ones come first.
    changes: Vec<ReportedChange>,
}

#[derive(Serialize)]
struct ReportedChange {
    tool: String,
    #[serde(flatten)]
    change: Change,
    message: String,
    breaking: bool,
    cache: CacheEffect,
}

/// What a change does to the cached prefix, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum CacheEffect {
    Kept,
    /// The cache is lost only without the proxy, which sends tools of the same meaning as it did before.
    LostDirect,
    Lost,
}

impl ReportedChange {
    fn new(tool: &str, change: Change) -> Self {
        let cache = if change.kind == ChangeKind::Respelled { CacheEffect::LostDirect } else { CacheEffect::Lost };
        Self { tool: redact(tool), message: change.to_string(), breaking: change.is_breaking(), change, cache }
    }

    /// The heading under which the change is listed.
    fn heading(&self) -> &'static str {
        if self.breaking {
            "These break saved calls, and lose the cache:"
        } else if self.cache == CacheEffect::Lost {
            "These are compatible, but lose the cache:"
        } else {
            "These are compatible, and lose the cache only without warmfront:"
        }
    }
}

impl DiffReport {
    fn new(old: &ToolsByName, new: &ToolsByName) -> Self {
        let mut changes = Vec::new();
        for (name, old_tool) in old {
            let found = match new.get(name) {
                Some(new_tool) => compare(&old_tool.contract, &new_tool.contract),
                None => vec![Change::new(ChangeKind::ToolRemoved, "")],
            };
            changes.extend(found.into_iter().map(|change| ReportedChange::new(name, change)));
        }
        for name in new.keys().filter(|name| !old.contains_key(*name)) {
            changes.push(ReportedChange::new(name, Change::new(ChangeKind::ToolAdded, "")));
        }
        changes.sort_by_key(|change| !change.breaking);

        let reordered = is_reordered(old, new);
        let effect_of_order = if reordered { CacheEffect::LostDirect } else { CacheEffect::Kept };
        let cache = changes.iter().map(|change| change.cache).fold(effect_of_order, CacheEffect::max);
        let breaking = changes.iter().filter(|change| change.breaking).count();
        Self { breaking, compatible: changes.len() - breaking, reordered, cache, changes }
    }

    fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let mut changes: Vec<&ReportedChange> = self.changes.iter().collect();
        changes.sort_by_key(|change| (!change.breaking, change.cache != CacheEffect::Lost));
        for group in changes.chunk_by(|one, other| one.heading() == other.heading()) {
            writeln!(text, "{}", group[0].heading())?;
            for ReportedChange { tool, change, message, .. } in group {
                writeln!(text, "  {}: {} [{}]", shown(tool), shown(message), change.kind.code())?;
            }
            writeln!(text)?;
        }
        if self.reordered {
            writeln!(text, "The tools are in another order, which loses the cache only without warmfront.\n")?;
        }
        let cache = match self.cache {
            CacheEffect::Kept => "The cache is kept",
            CacheEffect::LostDirect => "The cache is kept through warmfront, and lost without it",
            CacheEffect::Lost => "The cached prefix is written anew, unless every changed tool is deferred",
        };
        writeln!(text, "{}, {} compatible. {cache}.", counted(self.breaking, "breaking change"), self.compatible)?;
        Ok(text)
    }
}

/// Whether the tools that are in both files stand in another order.
fn is_reordered(old: &ToolsByName, new: &ToolsByName) -> bool {
    let mut new_position_by_old = BTreeMap::new();
    for (name, old_tool) in old {
        if let Some(new_tool) = new.get(name) {
            new_position_by_old.insert(old_tool.position, new_tool.position);
        }
    }
    !new_position_by_old.values().is_sorted()
}

/// The changes between two versions of one tool, including those that lose the cache but change no call.
fn compare(old: &Contract, new: &Contract) -> Vec<Change> {
    let old_json = old.neutral_json();
    let new_json = new.neutral_json();
    if old_json == new_json {
        return Vec::new();
    }
    let old_identity = identity(&old_json);
    if old_identity.is_some() && old_identity == identity(&new_json) {
        return vec![Change::new(ChangeKind::Respelled, "")];
    }

    let mut changes = contract::changes(old, new);
    let mut reworded = Vec::new();
    if old.description != new.description {
        reworded.push("description");
    }
    if old.written_schema() != new.written_schema() && changes.is_empty() {
        reworded.push("schema's text");
    }
    if old.extras != new.extras {
        reworded.push("options");
    }
    if !reworded.is_empty() {
        changes.push(Change::new(ChangeKind::Reworded, reworded.join(" and ")));
    }
    changes
}
