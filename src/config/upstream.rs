//! Where requests go.

use std::path::PathBuf;
use std::sync::Arc;

use globset::GlobSet;
use http::Uri;
use serde::Deserialize;
use toml::Spanned;

use super::error::{Document, Error, nearest};
use super::models::{ModelTable, UpstreamModels};
use super::quotas::Quotas;
use super::tenants::Tenants;
use crate::conversation::settings::UpstreamFacts;
use crate::model::Model;
use crate::provider::cloud::{CloudApi, Site, Zone};
use crate::provider::{UpstreamKind, credentials};

/// A server that requests go to.
#[derive(Debug)]
pub struct Upstream {
    pub name: Arc<str>,
    pub kind: UpstreamKind,
    /// `http` or `https`, with no query. Its path is `/`, or has no slash at its end.
    pub url: Uri,
    /// Whether the settings give no URL. A request's path then chooses among the cloud's hosts, and `url` is the usual one.
    pub uses_clouds_hosts: bool,
    pub site: Site,
    /// `None` unless we sign its calls with our own AWS credentials.
    pub signing: Option<Signing>,
    /// It starts with a slash, and has none at its end.
    pub prefix: Option<String>,
    /// `None` leaves it to the agent's settings, and then to the upstream's kind.
    defer: Option<bool>,
    pub ca_file: Option<PathBuf>,
    pub http1_only: bool,
    pub quotas: Quotas,
    models: UpstreamModels,
    /// The features that the operator has declared harmless.
    harmless: GlobSet,
}

/// What an upstream with `sign = true` needs.
#[derive(Debug)]
pub struct Signing {
    pub region: String,
    /// Who may have a call signed. If there are none, anyone on this machine may.
    pub caller_tokens: Tenants,
}

impl Signing {
    /// The tenant whose caller token this is. It may be a bearer token, or the access key id of a signature.
    pub fn tenant_of(&self, key: &str) -> Option<&Arc<str>> {
        self.caller_tokens.name_of(credentials::without_label(key))
    }
}

impl Upstream {
    /// An unknown model is unpriced, has no features, and caches as is usual for the upstream's kind.
    pub fn model(&self, name: &str) -> Arc<Model> {
        self.models.get(name).clone()
    }

    /// Where a request goes. The error says why its path leads to none of the cloud's hosts.
    pub fn url_for(&self, target: &str) -> Result<Uri, &'static str> {
        if self.uses_clouds_hosts { clouds_url(self.kind, &self.site, target) } else { Ok(self.url.clone()) }
    }

    pub(super) fn model_on_cloud(&self, api: CloudApi, zone: Zone, name: &str) -> Arc<Model> {
        self.models.get_on_cloud(api, zone, name).clone()
    }

    /// Whether the upstream's or the agent's settings turn deferral on or off. Either can turn it off.
    pub(super) fn chosen_deferral(&self, is_wanted: Option<bool>) -> Option<bool> {
        if is_wanted == Some(false) { is_wanted } else { self.defer.or(is_wanted) }
    }

    fn new(name: &str, kind: UpstreamKind, url: Uri, models: ModelTable, harmless: &GlobSet) -> Self {
        let harmless = harmless.clone();
        Self {
            name: name.into(),
            kind,
            site: kind.provider().site_of(&url),
            url,
            uses_clouds_hosts: false,
            signing: None,
            prefix: None,
            defer: None,
            ca_file: None,
            http1_only: false,
            quotas: Quotas::default(),
            models: UpstreamModels::new(models, kind),
            harmless,
        }
    }

    /// Whether some request could be meant for either of the two.
    fn overlaps(&self, other: &Self) -> bool {
        let is_under = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        match (&self.prefix, &other.prefix) {
            (Some(ours), Some(theirs)) => is_under(ours, theirs) || is_under(theirs, ours),
            (Some(prefix), None) | (None, Some(prefix)) => is_under(prefix, "/v1"),
            (None, None) if self.kind.provider().traits().is_cloud => self.kind == other.kind,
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
        self.chosen_deferral(is_wanted).unwrap_or(self.is_vendor())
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
    url: Option<Spanned<String>>,
    region: Option<Spanned<String>>,
    mantle: Option<bool>,
    sign: Option<bool>,
    caller_tokens: Option<Tenants>,
    prefix: Option<Spanned<String>>,
    defer: Option<bool>,
    models: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    http1_only: bool,
    #[serde(default)]
    quotas: Quotas,
}

impl UpstreamKeys {
    /// What the section says of where the upstream is, or else what its URL shows.
    fn site(&self, url: Option<&Uri>, document: &Document) -> Result<Site, Error> {
        let provider = self.kind.provider();
        let mut site = url.map(|url| provider.site_of(url)).unwrap_or_default();
        site.is_mantle = self.mantle.unwrap_or(site.is_mantle);
        if let Some(region) = &self.region {
            if !provider.is_region(region.get_ref()) {
                let fix = match self.kind {
                    UpstreamKind::Bedrock => "expected one of AWS's regions, such as \"us-east-1\"",
                    UpstreamKind::Vertex => "expected one of Google's locations, such as \"global\" or \"us-east5\"",
                    _ => "only the kinds `bedrock` and `vertex` have regions",
                };
                return Err(document.error(region.span(), fix));
            }
            site.region = Some(region.get_ref().clone());
        }
        Ok(site)
    }

    fn signing(&self, site: &Site) -> Result<Option<Signing>, &'static str> {
        let has_bedrocks_keys = self.sign == Some(true) || self.mantle == Some(true) || self.caller_tokens.is_some();
        if has_bedrocks_keys && self.kind != UpstreamKind::Bedrock {
            return Err("only the kind `bedrock` has `sign`, `caller_tokens` and `mantle`");
        }
        match (self.sign, &self.caller_tokens) {
            (Some(true), Some(tokens)) if tokens.is_empty() => Err("`caller_tokens` lists no token"),
            (Some(true), tokens) => {
                let region = site.region.clone().ok_or("`sign = true` needs a `region`, such as \"us-east-1\"")?;
                Ok(Some(Signing { region, caller_tokens: tokens.clone().unwrap_or_default() }))
            }
            (_, Some(_)) => Err("`caller_tokens` needs `sign = true`; to name the callers' own keys, use [tenants]"),
            (_, None) => Ok(None),
        }
    }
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
        let in_section = |fix: &str| document.error(span.clone(), fix);
        let url = keys.url.as_ref().map(|url| parse_url(url.get_ref()).map_err(|fix| document.error(url.span(), fix)));
        let url = url.transpose()?;
        let site = keys.site(url.as_ref(), document)?;
        let signing = keys.signing(&site).map_err(in_section)?;
        let url = match url {
            Some(url) => url,
            None => clouds_url(keys.kind, &site, "").map_err(in_section)?,
        };
        let prefix =
            keys.prefix.map(|text| parse_prefix(text.get_ref()).map_err(|fix| document.error(text.span(), fix)));
        let mut models = models.on(keys.kind);
        if let Some(path) = keys.models {
            models.extend(&Document::read(&document.resolve(&path))?)?;
        }
        let usual = Upstream::new(&name, keys.kind, url, models, harmless);
        let upstream = Upstream {
            uses_clouds_hosts: keys.url.is_none(),
            site,
            signing,
            prefix: prefix.transpose()?,
            defer: keys.defer,
            ca_file: keys.ca_file.map(|path| document.resolve(&path)),
            http1_only: keys.http1_only,
            quotas: keys.quotas,
            ..usual
        };
        add(&mut upstreams, upstream).map_err(|fix| in_section(&fix))?;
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
        let upstream = Upstream::new(kind.name(), kind, url, models.on(kind), harmless);
        add(&mut upstreams, upstream).map_err(flag_error)?;
    }
    Ok(upstreams)
}

/// The URL of the cloud's own host for a request.
fn clouds_url(kind: UpstreamKind, site: &Site, target: &str) -> Result<Uri, &'static str> {
    parse_url(&format!("https://{}", kind.provider().host(site, target)?))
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
