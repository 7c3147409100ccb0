//! What a user must set so that a client's requests come to the proxy.

use std::net::SocketAddr;

use http::uri::Authority;

use crate::config::Config;
use crate::provider::Traits;

/// Where the proxy listens, and the base URL of each upstream there.
#[derive(Clone)]
pub struct ClientSetup {
    scheme: &'static str,
    listen: SocketAddr,
    /// One for each upstream, in their order.
    base_urls: Vec<BaseUrl>,
}

#[derive(Clone)]
struct BaseUrl {
    /// The environment variable that the provider's SDK reads.
    variable: &'static str,
    path: String,
}

impl ClientSetup {
    /// `listen` is the address that was bound, whose port the config may have left to the system.
    pub fn new(config: &Config, listen: SocketAddr) -> Self {
        let mut base_urls = Vec::new();
        for upstream in &config.upstreams {
            let Traits { base_url_variable: variable, base_url_suffix: suffix, .. } = upstream.kind.provider().traits();
            let prefix = upstream.prefix.as_deref().unwrap_or_default();
            base_urls.push(BaseUrl { variable, path: format!("{prefix}{suffix}") });
        }
        Self { scheme: if config.server.tls.is_some() { "https" } else { "http" }, listen, base_urls }
    }

    /// The proxy's URL. If it listens on every address, the host is the one by which the reader has `reached` us.
    pub fn origin(&self, reached: Option<&Authority>) -> String {
        match reached {
            Some(reached) if self.listen.ip().is_unspecified() => {
                format!("{}://{}:{}", self.scheme, reached.host(), self.listen.port())
            }
            _ => format!("{}://{}", self.scheme, self.listen),
        }
    }

    /// A shell command for each upstream, in their order.
    pub fn commands(&self, reached: Option<&Authority>) -> Vec<String> {
        let origin = self.origin(reached);
        self.base_urls.iter().map(|BaseUrl { variable, path }| format!("export {variable}={origin}{path}")).collect()
    }
}
