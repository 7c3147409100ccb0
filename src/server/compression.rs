//! Decodes compressed bodies, for requests and replies alike.

use std::io;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use http::StatusCode;
use http::header::{CONTENT_ENCODING, HeaderMap};
use tokio_util::io::{ReaderStream, StreamReader};

use super::failure::Failure;
use super::headers;
use super::intake::Claim;

/// A body's bytes, as they arrive.
pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// A body's `Content-Encoding`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Gzip,
    Deflate,
    Zstd,
    /// Any other encoding, or several on top of each other. We cannot read such a body.
    Unknown,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut names = headers::list(headers, CONTENT_ENCODING)
            .map(str::to_ascii_lowercase)
            .filter(|name| !name.is_empty() && name != "identity");
        match (names.next().as_deref(), names.next()) {
            (None, _) => Self::Plain,
            (Some("gzip" | "x-gzip"), None) => Self::Gzip,
            (Some("deflate"), None) => Self::Deflate,
            (Some("zstd"), None) => Self::Zstd,
            _ => Self::Unknown,
        }
    }
}

/// Decodes a body as it arrives. A body in an unknown encoding comes out as it went in.
pub fn decode(raw: impl Stream<Item = io::Result<Bytes>> + Send + 'static, encoding: Encoding) -> Chunks {
    match encoding {
        Encoding::Plain | Encoding::Unknown => raw.boxed(),
        Encoding::Gzip => {
            let mut decoder = GzipDecoder::new(StreamReader::new(raw));
            decoder.multiple_members(true);
            ReaderStream::with_capacity(decoder, CHUNK_SIZE).boxed()
        }
        Encoding::Deflate => ReaderStream::with_capacity(ZlibDecoder::new(StreamReader::new(raw)), CHUNK_SIZE).boxed(),
        Encoding::Zstd => {
            let mut decoder = ZstdDecoder::new(StreamReader::new(raw));
            decoder.multiple_members(true);
            ReaderStream::with_capacity(decoder, CHUNK_SIZE).boxed()
        }
    }
}

/// Decodes a request's whole body, to at most `limit` bytes, and adds those to the request's `claim` on memory.
///
/// Returns `None` for a body that does not decode. It is then for the upstream to refuse.
pub async fn decode_request(
    body: Bytes,
    encoding: Encoding,
    limit: usize,
    claim: &mut Claim,
) -> Result<Option<Bytes>, Failure> {
    match encoding {
        Encoding::Plain => return Ok(Some(body)),
        Encoding::Unknown => return Ok(None),
        Encoding::Gzip | Encoding::Deflate | Encoding::Zstd => {}
    }
    let mut chunks = decode(stream::iter([Ok(body)]), encoding);
    let mut plain = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let Ok(chunk) = chunk else { return Ok(None) };
        if plain.len() + chunk.len() > limit {
            let message = format!("the body decodes to more than limits.decompressed, {limit} bytes");
            return Err(Failure::refused(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        if !claim.grow(chunk.len()) {
            return Err(Failure::busy("limits.buffered"));
        }
        plain.extend_from_slice(&chunk);
        // Decoding never waits for a socket, so a large body would otherwise hold up the worker's other requests.
        tokio::task::yield_now().await;
    }
    Ok(Some(plain.into()))
}

const CHUNK_SIZE: usize = 16 << 10;
