//! Retries a hidden call. The client's SDK cannot, because it does not know of the call and may have its 200 already.

use std::time::Duration;

use http::Response;

use super::failure::Failure;
use super::upstream::{Download, Outbound};
use crate::base::splice::Rope;

pub async fn send_hidden_call(outbound: &Outbound, body: Rope) -> Result<Response<Download>, Failure> {
    let provider = outbound.provider();
    for attempt in 0..MAX_RETRIES {
        let backoff = FIRST_BACKOFF * 2_u32.pow(attempt);
        let wait = match outbound.send(body.clone().into()).await {
            Ok(response) if provider.should_retry(response.status(), response.headers()) => {
                let wait = provider.retry_after(response.headers()).unwrap_or(backoff);
                if wait > LONGEST_WAIT {
                    return Ok(response);
                }
                wait
            }
            Err(failure) if failure.unsent => backoff,
            result => return result,
        };
        tokio::time::sleep(wait).await;
    }
    outbound.send(body.into()).await
}

const MAX_RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
