//! The admin port's responses, which all carry the same protective headers.

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{HeaderValue, Response, StatusCode};

pub const HTML: &str = "text/html; charset=utf-8";
pub const JSON: &str = "application/json";

/// The page has no script and loads nothing. Forbidding both means that a name could do no harm even if it were not
/// escaped.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'";

/// A response with the status 200.
pub fn ok(content_type: &'static str, body: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    set_header(&mut response, header::CONTENT_TYPE, content_type);
    set_header(&mut response, header::CACHE_CONTROL, "no-store");
    set_header(&mut response, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set_header(&mut response, header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY);
    response
}

/// A response that is one line of plain text.
pub fn text(status: StatusCode, message: &str) -> Response<Bytes> {
    with_status(status, ok("text/plain; charset=utf-8", format!("{message}\n")))
}

pub fn with_status(status: StatusCode, mut response: Response<Bytes>) -> Response<Bytes> {
    *response.status_mut() = status;
    response
}

pub fn set_header(response: &mut Response<Bytes>, name: HeaderName, value: &'static str) {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
}
