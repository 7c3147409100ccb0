//! A tool's identity, canonical order, search, and contract checks.

pub mod check;
pub mod contract;
mod effort;
pub mod lint;
pub mod names;
mod search;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use self::search::Index;
use crate::base::digest::Digest;
use crate::wire::Api;
use crate::wire::tools::{Tool, ToolClass};

/// A set of tools in bytewise name order, spelled as their tenant first sent them.
#[derive(Debug)]
pub struct Catalog {
    pub api: Api,
    /// The same for any spelling.
    pub id: Digest,
    pub spelling: Digest,
    /// As `spelling`, but one that nobody can forge with other tools, and so fit to share across tenants.
    pub key: Digest,
    pub tools: Vec<Tool>,
    /// The tools that could be deferred, by server.
    pub groups: Vec<Group>,
    index: OnceLock<Index>,
}

#[derive(Debug)]
pub struct Group {
    /// With its closing `__`. Empty for the tools that name no server.
    pub prefix: Arc<str>,
    /// The hash of the members' names.
    pub id: Digest,
    /// Indexes into the catalog's tools.
    pub members: Vec<usize>,
}

impl Catalog {
    pub fn new(api: Api, mut tools: Vec<Tool>) -> Self {
        tools.sort_by(|one, other| one.name.cmp(&other.name));
        let mut servers = BTreeMap::<&str, Vec<usize>>::new();
        for (at, tool) in tools.iter().enumerate().filter(|(_, tool)| can_be_listed(tool)) {
            servers.entry(names::split(&tool.name).0).or_default().push(at);
        }
        let group = |(prefix, members): (&str, Vec<usize>)| Group {
            prefix: prefix.into(),
            id: members.iter().fold(Digest::default(), |id, at| id.tagged(&*tools[*at].name)),
            members,
        };
        Self {
            api,
            id: tools.iter().fold(Digest::default(), |id, tool| id.plus(tool.identity)),
            spelling: tools.iter().fold(Digest::default(), |id, tool| id.plus(tool.spelling)),
            key: Digest::of(tools.iter().flat_map(|tool| tool.spelling.0).chain([api as u8]).collect::<Vec<_>>()),
            groups: servers.into_iter().map(group).collect(),
            tools,
            index: OnceLock::new(),
        }
    }

    /// The indexes of the tools that could be deferred.
    pub fn deferrable(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flat_map(|group| group.members.iter().copied())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.tools.binary_search_by(|tool| (*tool.name).cmp(name)).ok()
    }

    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.position(name).map(|at| &self.tools[at])
    }

    pub fn group_of(&self, name: &str) -> Option<&Group> {
        let prefix = names::split(name).0;
        self.groups.binary_search_by(|group| (*group.prefix).cmp(prefix)).ok().map(|at| &self.groups[at])
    }

    /// The best matches with their scores: exact names first, then by BM25, ties by name.
    pub fn search(&self, query: &str, limit: usize) -> Vec<(usize, f32)> {
        self.index.get_or_init(|| Index::new(self)).search(self, query, limit)
    }

    /// The names that are most like one that is no tool's.
    pub fn nearest(&self, name: &str) -> Vec<&str> {
        let wanted: String = name.chars().take(128).collect::<String>().to_lowercase();
        let likeness = |tool: &Tool| {
            let known = tool.name.to_lowercase();
            strsim::sorensen_dice(&wanted, &known).max(strsim::sorensen_dice(&wanted, names::split(&known).1))
        };
        let mut scored: Vec<_> =
            self.tools.iter().map(|tool| (likeness(tool), &*tool.name)).filter(|(score, _)| *score > 0.3).collect();
        scored.sort_by(|one, other| other.0.total_cmp(&one.0));
        scored.into_iter().take(3).map(|(_, name)| name).collect()
    }
}

/// Whether a tool is a plain function, with a name that can stand in a list of names.
pub fn can_be_listed(tool: &Tool) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    tool.class == ToolClass::Function && (1..=128).contains(&tool.name.len()) && tool.name.bytes().all(plain)
}

/// An estimate, for when no provider has counted them.
pub fn tokens(bytes: usize) -> u32 {
    (bytes as f64 * crate::cache::estimator::USUAL_RATIO).round() as u32
}
