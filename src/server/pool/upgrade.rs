//! Sends a request that asks to leave HTTP. Its connection is opened for it alone, and never joins the pool.

use http::{Request, Response, header};
use hyper::body::Incoming;
use hyper::client::conn::http1;

use super::Pool;
use crate::server::body::{Body, BoxError};

impl Pool {
    /// Sends the request to `target` over HTTP/1.1, the only version that has upgrades, and waits for its reply's head.
    pub async fn send_upgrade(&self, mut request: Request<Body>, target: &str) -> Result<Response<Incoming>, BoxError> {
        request.headers_mut().insert(header::HOST, self.host.clone());
        *request.uri_mut() = [self.url.path().trim_end_matches('/'), target].concat().try_into()?;
        let socket = self.connector.connect_for_http1(self.url.clone()).await?;
        let (mut sender, connection) = http1::handshake(socket).await?;
        // The task ends when it has handed the socket over, or when the reply has been read or dropped.
        tokio::spawn(connection.with_upgrades());
        Ok(sender.send_request(request).await?)
    }
}
