//! Signs calls to Bedrock with the proxy's own AWS credentials.
//!
//! A client's signature covers our host and its own body, so it is of no use upstream. Signing afresh lends our role to
//! whoever reaches the port, and [`access`] decides who may have it.

pub mod access;
mod platform;

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName};
use http::{Request, StatusCode};
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, PayloadChecksumMode, PayloadHash, PercentEncodingMode, RequestSigner,
};
use tokio::time::timeout;

use super::body::Body;
use super::failure::Failure;
use super::upstream::Outbound;
use crate::provider::bedrock;
use crate::provider::credentials::is_credential_header;

/// How long a call waits for credentials to be fetched.
const PATIENCE: Duration = Duration::from_secs(30);
/// The headers that a signature adds to a request.
const SIGNATURE_HEADERS: [HeaderName; 3] =
    [AUTHORIZATION, HeaderName::from_static("x-amz-date"), HeaderName::from_static("x-amz-security-token")];

/// Signs one upstream's calls. Clones share their credentials, which are fetched when needed and renewed before they expire.
#[derive(Clone)]
pub struct Signer {
    inner: reqsign_core::Signer<Credential>,
    region: String,
}

impl Signer {
    pub fn new(region: &str) -> Self {
        let rules = rules("bedrock", region);
        let inner = reqsign_core::Signer::new(platform::context(), DefaultCredentialProvider::new(), rules);
        Self { inner, region: region.to_owned() }
    }

    /// The call's headers, with our signature in the place of the caller's credentials.
    pub async fn sign(&self, outbound: &Outbound, body: PayloadHash) -> Result<HeaderMap, Failure> {
        let service = bedrock::signing_name(&outbound.pool.upstream.site, &outbound.target);
        self.sign_by(rules(service, &self.region), outbound, body).await
    }

    async fn sign_by(
        &self,
        rules: RequestSigner,
        outbound: &Outbound,
        body: PayloadHash,
    ) -> Result<HeaderMap, Failure> {
        // Only a few headers are signed, as any proxy between us and AWS may change the others.
        let mut covered = Request::builder().method(&outbound.method).uri(outbound.pool.url_of(&outbound.target));
        if let Some(content_type) = outbound.headers.get(CONTENT_TYPE) {
            covered = covered.header(CONTENT_TYPE, content_type);
        }
        let covered = covered.extension(body).body(());
        let (mut covered, ()) = covered.map_err(|_| unsignable())?.into_parts();
        let signer = self.inner.clone().with_request_signer(rules);
        match timeout(PATIENCE, signer.sign(&mut covered, None)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.kind() == reqsign_core::ErrorKind::RequestInvalid => return Err(unsignable()),
            // The error's own words may quote a file of secrets, or what a helper program printed.
            Ok(Err(_)) | Err(_) => {
                return Err(Failure::failed(StatusCode::SERVICE_UNAVAILABLE, NO_CREDENTIALS).unsent(true));
            }
        }

        let mut headers = HeaderMap::with_capacity(outbound.headers.len() + SIGNATURE_HEADERS.len());
        for (name, value) in &outbound.headers {
            if !is_credential_header(name) && !name.as_str().starts_with("x-amz-") {
                headers.append(name, value.clone());
            }
        }
        for name in SIGNATURE_HEADERS {
            if let Some(mut value) = covered.headers.remove(&name) {
                value.set_sensitive(true);
                headers.insert(name, value);
            }
        }
        Ok(headers)
    }
}

/// Every AWS service but S3 wants the path escaped once more than it is on the wire.
fn rules(service: &str, region: &str) -> RequestSigner {
    RequestSigner::new(service, region)
        .with_percent_encoding_mode(PercentEncodingMode::Double)
        .with_payload_checksum_mode(PayloadChecksumMode::NoHeader)
}

/// The hash that a signature covers. The body must be all in memory.
pub fn hash_of(body: &Body) -> Result<PayloadHash, Failure> {
    let Body::Whole(spans) = body else { return Err(Failure::bug()) };
    let mut hash = Context::new(&SHA256);
    for span in spans.as_slice() {
        hash.update(span);
    }
    PayloadHash::new(const_hex::encode(hash.finish())).map_err(|_| Failure::bug())
}

fn unsignable() -> Failure {
    Failure::refused(StatusCode::BAD_REQUEST, "the request's path or its `Content-Type` cannot be signed")
}

const NO_CREDENTIALS: &str = "`sign = true` is set, but the proxy got no AWS credentials from its environment, its \
                              profile, a web identity, its container or its instance";

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;
    use reqsign_aws_v4::StaticCredentialProvider;

    use super::*;
    use crate::config::Source;
    use crate::server::pool::Pool;

    /// botocore made this signature. The test only reads the URL, and connects to nothing.
    #[tokio::test]
    async fn a_signature_is_the_one_that_botocore_makes() {
        let upstreams = vec!["bedrock=https://bedrock-runtime.us-east-1.amazonaws.com".into()];
        let config = Source { upstreams, ..Source::default() }.load().unwrap();
        let outbound = Outbound {
            pool: Arc::new(Pool::new(config.upstreams[0].clone(), &config.limits).unwrap()),
            method: http::Method::POST,
            target: "/model/m-v1%3A0/converse".into(),
            headers: [(CONTENT_TYPE, "application/json".parse().unwrap())].into_iter().collect(),
        };
        let mut signer = Signer::new("us-east-1");
        signer.inner = signer.inner.with_credential_provider(StaticCredentialProvider::new("id", "secret"));
        let rules = rules("bedrock", "us-east-1").with_time("2027-01-04T00:00:00Z".parse().unwrap());
        let headers = signer.sign_by(rules, &outbound, hash_of(&Bytes::from("{}").into()).unwrap()).await.unwrap();
        assert_eq!(
            headers[AUTHORIZATION],
            "AWS4-HMAC-SHA256 Credential=id/20270104/us-east-1/bedrock/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date, \
             Signature=ba72da2859e47111f0fa1d5e1fdc5bdc0e3ff4e68d0cb86fafb3b50139ba782e"
        );
    }
}
