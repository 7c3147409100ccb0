//! The settings of traces, from the standard `OTEL_*` variables.

mod sampler;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

pub use self::sampler::Sampler;
use super::Error;
use super::upstream::{has_user, parse_http_url};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318/v1/traces";
const NO_GRPC: &str = "`grpc` is not supported; use `http/protobuf`, and the collector's HTTP port, usually 4318";

/// Which requests are traced, and where their spans go.
#[derive(Clone)]
pub struct TraceSettings {
    /// The whole URL to which spans are posted. Its path or query may hold a secret.
    pub endpoint: Uri,
    /// They usually hold a key: never print them.
    pub headers: HeaderMap,
    pub protocol: Protocol,
    pub gzip: bool,
    /// Root certificates that are trusted beside the system's.
    pub ca_file: Option<PathBuf>,
    /// How long one batch may take, with all its retries.
    pub timeout: Duration,
    /// How long a span may wait for its batch.
    pub delay: Duration,
    pub batch_size: usize,
    /// The attributes that describe this process.
    pub resource: BTreeMap<String, String>,
    pub sampler: Sampler,
}

/// How spans are encoded in the body of an HTTP request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Protobuf,
    Json,
}

/// A variable that is set, and not empty.
struct Variable {
    name: String,
    value: String,
}

/// Looks variables up by their names.
struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl TraceSettings {
    /// Returns `None` if traces are off, as they are unless an endpoint or the exporter is set.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        Self::read(&Environment(&|name| std::env::var(name).ok()))
    }

    fn read(environment: &Environment) -> Result<Option<Self>, Error> {
        if !is_on(environment)? {
            return Ok(None);
        }
        if let Some(variable) = environment.exporter_setting("CLIENT_CERTIFICATE") {
            return Err(variable.error("warmfront cannot show a client certificate; send a key in a header instead"));
        }
        let batch_size = environment.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE");
        Ok(Some(Self {
            protocol: protocol(environment.exporter_setting("PROTOCOL"))?,
            endpoint: endpoint(environment)?,
            headers: headers(environment.exporter_setting("HEADERS"))?,
            gzip: is_gzip(environment.exporter_setting("COMPRESSION"))?,
            ca_file: environment.exporter_setting("CERTIFICATE").map(|variable| variable.value.into()),
            timeout: milliseconds(environment.exporter_setting("TIMEOUT"), 10_000)?,
            delay: milliseconds(environment.get("OTEL_BSP_SCHEDULE_DELAY"), 1000)?,
            batch_size: positive_number(batch_size, "spans", 512)? as usize,
            resource: resource(environment)?,
            sampler: Sampler::read(environment)?,
        }))
    }
}

impl Environment<'_> {
    fn get(&self, name: &str) -> Option<Variable> {
        let value = self.0(name)?.trim().to_owned();
        (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
    }

    /// The exporter's setting for traces, or else the one for all signals.
    fn exporter_setting(&self, suffix: &str) -> Option<Variable> {
        let for_traces = self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"));
        for_traces.or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }
}

impl Variable {
    /// Names the variable but never quotes its value, which may hold a key.
    fn error(&self, message: &str) -> Error {
        Error(format!("{}: {message}", self.name))
    }

    /// The value, where it is one of a few words. The standard lets those be written in either case.
    fn word(&self) -> String {
        self.value.to_ascii_lowercase()
    }

    /// The pairs of a list such as `team=search,region=eu%20west`.
    fn pairs(&self) -> Result<Vec<(String, String)>, Error> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let mut pairs = Vec::new();
        for item in self.value.split(',').filter(|item| !item.trim().is_empty()) {
            match item.split_once('=') {
                Some((key, value)) if !key.trim().is_empty() => pairs.push((decode(key), decode(value))),
                _ => return Err(self.error("expected NAME=VALUE pairs with commas between them")),
            }
        }
        Ok(pairs)
    }
}

fn is_on(environment: &Environment) -> Result<bool, Error> {
    if environment.get("OTEL_SDK_DISABLED").is_some_and(|variable| variable.word() == "true") {
        return Ok(false);
    }
    let Some(exporters) = environment.get("OTEL_TRACES_EXPORTER") else {
        return Ok(environment.exporter_setting("ENDPOINT").is_some());
    };
    match exporters.word().as_str() {
        "none" => Ok(false),
        list if list.split(',').any(|exporter| exporter.trim() == "otlp") => Ok(true),
        _ => Err(exporters.error("expected `otlp` or `none`")),
    }
}

/// The endpoint for traces is used as it is. The one for all signals is a base, under which traces have a path.
fn endpoint(environment: &Environment) -> Result<Uri, Error> {
    let Some(variable) = environment.exporter_setting("ENDPOINT") else {
        return Ok(Uri::from_static(DEFAULT_ENDPOINT));
    };
    let mut text = variable.value.clone();
    if variable.name == "OTEL_EXPORTER_OTLP_ENDPOINT" {
        let (base, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        text = format!("{}/v1/traces{query}", base.trim_end_matches('/'));
    }
    let url = parse_http_url(&text).map_err(|message| variable.error(message))?;
    if has_user(&url) {
        return Err(variable.error("take the user and password out of the URL, and use OTEL_EXPORTER_OTLP_HEADERS"));
    }
    Ok(url)
}

fn protocol(variable: Option<Variable>) -> Result<Protocol, Error> {
    let Some(variable) = variable else { return Ok(Protocol::Protobuf) };
    match variable.word().as_str() {
        "http/protobuf" => Ok(Protocol::Protobuf),
        "http/json" => Ok(Protocol::Json),
        "grpc" => Err(variable.error(NO_GRPC)),
        _ => Err(variable.error("expected `http/protobuf` or `http/json`")),
    }
}

fn is_gzip(variable: Option<Variable>) -> Result<bool, Error> {
    let Some(variable) = variable else { return Ok(false) };
    match variable.word().as_str() {
        "gzip" => Ok(true),
        "none" => Ok(false),
        _ => Err(variable.error("expected `gzip` or `none`")),
    }
}

fn headers(variable: Option<Variable>) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    let Some(variable) = variable else { return Ok(headers) };
    for (name, value) in variable.pairs()? {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(variable.error("a name or a value has a character that a header cannot hold"));
        };
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

fn milliseconds(variable: Option<Variable>, default: u32) -> Result<Duration, Error> {
    Ok(Duration::from_millis(positive_number(variable, "milliseconds", default)?.into()))
}

fn positive_number(variable: Option<Variable>, unit: &str, default: u32) -> Result<u32, Error> {
    let Some(variable) = variable else { return Ok(default) };
    let number = variable.value.parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| variable.error(&format!("expected a whole number of {unit} above zero, such as {default}")))
}

fn resource(environment: &Environment) -> Result<BTreeMap<String, String>, Error> {
    let mut resource = BTreeMap::from([
        ("service.name".to_owned(), env!("CARGO_PKG_NAME").to_owned()),
        ("service.version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
    ]);
    if let Some(attributes) = environment.get("OTEL_RESOURCE_ATTRIBUTES") {
        resource.extend(attributes.pairs()?);
    }
    if let Some(name) = environment.get("OTEL_SERVICE_NAME") {
        resource.insert("service.name".to_owned(), name.value);
    }
    Ok(resource)
}

#[cfg(test)]
mod tests;
