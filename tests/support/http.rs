//! A plain HTTP client for loopback servers.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use serde_json::Value;

/// A server's base URL. Clones follow it when a restart moves the server to another port.
#[derive(Clone, Debug)]
pub struct Address(Arc<Mutex<String>>);

impl Address {
    pub fn new(url: impl Into<String>) -> Address {
        Address(Arc::new(Mutex::new(url.into())))
    }

    pub fn url(&self) -> String {
        self.0.lock().clone()
    }

    pub fn set(&self, url: String) {
        *self.0.lock() = url;
    }
}

/// Clones share one pool of connections.
#[derive(Clone, Debug)]
pub struct Http(legacy::Client<HttpConnector, Full<Bytes>>);

#[derive(Clone, Debug, Default)]
pub struct Response {
    /// Zero when no reply began.
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The transport error that ended the exchange early.
    pub cut: Option<String>,
}

impl Default for Http {
    fn default() -> Http {
        Http::new(false)
    }
}

impl Http {
    pub fn new(http2: bool) -> Http {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Http(legacy::Client::builder(TokioExecutor::new()).http2_only(http2).build(connector))
    }

    pub async fn get(&self, url: &str) -> Response {
        self.send("GET", url, &[], Bytes::new()).await
    }

    pub async fn send(&self, method: &str, url: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
        Response::read(self.open(method, url, headers, body).await).await
    }

    /// Returns as soon as the headers are in, for tests that watch a stream arrive.
    pub async fn open(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Result<http::Response<Incoming>, legacy::Error> {
        let request = Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.0.request(request.body(Full::new(body.into())).expect("a valid request")).await
    }
}

impl Response {
    pub async fn read(opened: Result<http::Response<Incoming>, legacy::Error>) -> Response {
        Response::read_until(opened, |_| false).await
    }

    /// Reads the body until it ends, or hangs up once `enough` says so.
    pub async fn read_until(
        opened: Result<http::Response<Incoming>, legacy::Error>,
        mut enough: impl FnMut(&[u8]) -> bool,
    ) -> Response {
        let (head, mut incoming) = match opened {
            Ok(response) => response.into_parts(),
            Err(error) => return Response { cut: Some(format!("{error:?}")), ..Response::default() },
        };
        let (mut body, mut cut) = (Vec::new(), None);
        while cut.is_none() {
            match incoming.frame().await {
                None => break,
                Some(Ok(frame)) => body.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Some(Err(error)) => cut = Some(format!("{error:?}")),
            }
            if enough(&body) {
                cut = Some("the client hung up".into());
            }
        }
        Response { status: head.status.as_u16(), headers: head.headers, body: body.into(), cut }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {} {}", self.status, self.text()))
    }

    /// Each complete frame of an AWS event stream.
    pub fn frames(&self) -> Vec<super::event_stream::Frame> {
        super::event_stream::frames(&self.body)
    }

    /// The name and data of each complete server-sent event.
    pub fn events(&self) -> Vec<(String, String)> {
        let text = self.text().replace("\r\n", "\n");
        let frames = text.split_inclusive("\n\n").filter(|frame| frame.ends_with("\n\n"));
        let field = |frame: &str, name: &str| -> String {
            frame.lines().filter_map(|line| line.strip_prefix(name)).map(str::trim_start).collect()
        };
        frames
            .map(|frame| (field(frame, "event:"), field(frame, "data:")))
            .filter(|(_, data)| !data.is_empty())
            .collect()
    }
}
