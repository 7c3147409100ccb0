//! Where requests go.

use std::path::PathBuf;
use std::sync::Arc;

use globset::GlobSet;
use http::Uri;
use serde::Deserialize;
use toml::Spanned;

use super::error::{Document, Error, nearest};
use super::models::{ModelTable, Models};
use crate::conversation::settings::UpstreamFacts;
use crate::model::Model;
use crate::provider::UpstreamKind;

/// A server that requests go to.
#[derive(Debug)]
pub struct Upstream {
    pub name: Arc<str>,
    pub kind: UpstreamKind,
    /// `http` or `https`, with no query. Its path is `/`, or has no slash at its end.
    pub url: Uri,
    /// It starts with a slash, and has none at its end.
    pub prefix: Option<String>,
    /// `None` leaves it to the agent's settings, and then to the upstream's kind.
    defer: Option<bool>,
    pub ca_file: Option<PathBuf>,
    pub http1_only: bool,
    models: Models,
    /// The features that the operator has declared harmless.
    harmless: GlobSet,
}

impl Upstream {
    /// An unknown model is unpriced, has no features, and caches as is usual for the upstream's kind.
    pub fn model(&self, name: &str) -> Arc<Model> {
        self.models.get(name).clone()
    }

    fn new(name: &str, kind: UpstreamKind, url: Uri, models: Models, harmless: &GlobSet) -> Self {
        let harmless = harmless.clone();
        Self {
            name: name.into(),
            kind,
            url,
            prefix: None,
            defer: None,
            ca_file: None,
            http1_only: false,
            models,
            harmless,
        }
    }

    /// Whether some request could be meant for either of the two.
    fn overlaps(&self, other: &Self) -> bool {
        let is_under = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        match (&self.prefix, &other.prefix) {
            (Some(ours), Some(theirs)) => is_under(ours, theirs) || is_under(theirs, ours),
            (Some(prefix), None) | (None, Some(prefix)) => is_under(prefix, "/v1"),
            (None, None) => self.kind.provider().traits().main_api == other.kind.provider().traits().main_api,
        }
    }
}

impl UpstreamFacts for Upstream {
    fn name(&self) -> &str {
        &self.name
    }

    fn model(&self, name: &str) -> Arc<Model> {
        Self::model(self, name)
    }

    fn allows_deferral(&self, is_wanted: Option<bool>) -> bool {
        match (self.defer, is_wanted) {
            (Some(false), _) | (_, Some(false)) => false,
            (Some(true), _) | (_, Some(true)) => true,
            (None, None) => self.is_vendor(),
        }
    }

    fn is_vendor(&self) -> bool {
        self.kind.provider().traits().is_vendor
    }

    fn is_harmless(&self, feature: &str) -> bool {
        self.harmless.is_match(feature)
    }
}

/// One `[upstreams.NAME]` section, as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamKeys {
    kind: UpstreamKind,
    url: Spanned<String>,
    prefix: Option<Spanned<String>>,
    defer: Option<bool>,
    models: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    http1_only: bool,
}

pub(super) fn from_file(
    sections: Vec<(String, Spanned<UpstreamKeys>)>,
    document: &Document,
    models: &ModelTable,
    harmless: &GlobSet,
) -> Result<Vec<Arc<Upstream>>, Error> {
    let mut upstreams = Vec::new();
    for (name, keys) in sections {
        let (span, keys) = (keys.span(), keys.into_inner());
        let url = parse_url(keys.url.get_ref()).map_err(|fix| document.error(keys.url.span(), fix))?;
        let prefix =
            keys.prefix.map(|text| parse_prefix(text.get_ref()).map_err(|fix| document.error(text.span(), fix)));
        let mut models = models.on(keys.kind);
        if let Some(path) = keys.models {
            models.extend(&Document::read(&document.resolve(&path))?)?;
        }
        let usual = Upstream::new(&name, keys.kind, url, models.finish(keys.kind), harmless);
        let upstream = Upstream {
            prefix: prefix.transpose()?,
            defer: keys.defer,
            ca_file: keys.ca_file.map(|path| document.resolve(&path)),
            http1_only: keys.http1_only,
            ..usual
        };
        add(&mut upstreams, upstream).map_err(|fix| document.error(span, fix))?;
    }
    Ok(upstreams)
}

pub(super) fn from_flags(
    flags: &[String],
    models: &ModelTable,
    harmless: &GlobSet,
) -> Result<Vec<Arc<Upstream>>, Error> {
    let default_flag = |kind: UpstreamKind| Some(format!("{}={}", kind.name(), kind.provider().traits().default_url?));
    let vendors: Vec<String> = UpstreamKind::ALL.into_iter().filter_map(default_flag).collect();
    let mut upstreams = Vec::new();
    for flag in if flags.is_empty() { &vendors } else { flags } {
        let flag_error = |fix: String| Error(format!("--upstream: {fix}"));
        let (kind, url) = parse_flag(flag).map_err(flag_error)?;
        let upstream = Upstream::new(kind.name(), kind, url, models.on(kind).finish(kind), harmless);
        add(&mut upstreams, upstream).map_err(flag_error)?;
    }
    Ok(upstreams)
}

fn add(upstreams: &mut Vec<Arc<Upstream>>, upstream: Upstream) -> Result<(), String> {
    if let Some(other) = upstreams.iter().find(|other| other.overlaps(&upstream)) {
        return Err(format!(
            "`{}` and `{}` would serve the same paths; in a settings file, give one a `prefix` of its own, such as \"/second\"",
            other.name, upstream.name
        ));
    }
    upstreams.push(Arc::new(upstream));
    Ok(())
}

fn parse_flag(flag: &str) -> Result<(UpstreamKind, Uri), String> {
    let (name, url) = flag.split_once('=').unwrap_or_default();
    let Some(kind) = UpstreamKind::ALL.into_iter().find(|kind| kind.name() == name) else {
        return Err(match nearest(name, UpstreamKind::ALL.map(UpstreamKind::name)) {
            Some(fix) => format!("unknown kind `{name}`; did you mean `{fix}`?"),
            None => {
                let [others @ .., last] = UpstreamKind::ALL.map(UpstreamKind::name);
                format!("expected KIND=URL, where KIND is {} or {last}", others.join(", "))
            }
        });
    };
    Ok((kind, parse_url(url)?))
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let url = parse_http_url(text.trim_end_matches('/'))?;
    if has_user(&url) {
        Err("take the user and password out of the URL: clients send their own credentials")
    } else if text.contains(['?', '#']) {
        Err("take the query out of the URL: clients send their own")
    } else {
        Ok(url)
    }
}

/// Reads a URL that we can connect to.
pub(super) fn parse_http_url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok();
    let url = url
        .filter(|url| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
        })
        .ok_or("expected a URL that starts with http:// or https://, such as \"http://127.0.0.1:8000\"")?;
    let host_and_port = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    if url.port().is_none() && url.host() != host_and_port {
        return Err("expected a port from 0 to 65535 after the colon");
    }
    Ok(url)
}

pub(super) fn has_user(url: &Uri) -> bool {
    url.authority().is_some_and(|authority| authority.as_str().contains('@'))
}

fn parse_prefix(text: &str) -> Result<String, &'static str> {
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
    };
    let prefix = text.trim_end_matches('/');
    match prefix.strip_prefix('/') {
        Some(path) if path.split('/').all(is_plain) => Ok(prefix.into()),
        _ => Err("expected a plain path that starts with a slash, such as \"/local\""),
    }
}
