//! Retries a hidden call wherever the official SDKs would retry a call of their own. The client's SDK cannot, because
//! it does not know of the call and may have its 200 already.

use std::time::Duration;

use http::StatusCode;

use super::failure::Failure;
use super::reply::{FirstBytes, Reply};
use super::upstream::Outbound;
use crate::base::splice::Rope;
use crate::wire::framing::Framing;

/// Returns the first reply that is not worth another try, or else the last.
pub async fn send_hidden_call(outbound: &Outbound, body: Rope, expected: Option<Framing>) -> Result<Reply, Failure> {
    let provider = outbound.provider();
    for attempt in 0..MAX_RETRIES {
        // Calls that failed together must not all come back together.
        let backoff = (FIRST_BACKOFF * 2_u32.pow(attempt)).mul_f64(1.0 - JITTER * rand::random::<f64>());
        let wait = match send_once(outbound, body.clone(), expected).await {
            Ok(reply) if provider.should_retry(reply.head.status(), reply.head.headers()) => {
                let wait = provider.retry_after(reply.head.headers()).unwrap_or(backoff);
                if wait > LONGEST_WAIT {
                    return Ok(reply);
                }
                wait
            }
            // The connection failed. Silence is a 504, and is not retried: it has used up the client's patience.
            Err(failure) if failure.status == StatusCode::BAD_GATEWAY => backoff,
            result => return result,
        };
        tokio::time::sleep(wait).await;
    }
    send_once(outbound, body, expected).await
}

/// A 200 that breaks before its first byte is no reply, and nothing of it has reached the client.
async fn send_once(outbound: &Outbound, body: Rope, expected: Option<Framing>) -> Result<Reply, Failure> {
    let response = outbound.send(body.into()).await?;
    Reply::open(response, expected, FirstBytes::Required).await
}

const MAX_RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// The largest share by which a backoff is shortened.
const JITTER: f64 = 0.25;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
