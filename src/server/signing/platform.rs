//! What reqsign needs of its host program to find credentials and to sign: hashes, files, HTTP and helper programs.

use std::process::{Command, Stdio};
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use http::{Request, Response};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, Sleep};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::server::body::BoxError;
use crate::server::connector::{Connector, Peer};

/// It is short, because on a machine outside AWS nothing answers at the address of the instance's metadata.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
struct Platform;

pub fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_crypto(Platform)
        .with_file_read(Platform)
        .with_http_send(Platform)
        .with_command_execute(Platform)
        .with_sleep(Platform)
}

impl CryptoProvider for Platform {
    /// It names the files in which AWS's command line keeps its single sign-on tokens.
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, _key: &[u8], _input: &[u8]) -> Result<[u8; 20]> {
        Err(Error::unexpected("SigV4 does not use HMAC-SHA1"))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

impl FileRead for Platform {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let path = path.to_owned();
        Ok(spawn_blocking(|| std::fs::read(path)).await.map_err(unexpected)??)
    }
}

impl HttpSend for Platform {
    /// A task of its own has a runtime that watches sockets, which a request on a helper thread lacks.
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let fetched = tokio::spawn(async { timeout(FETCH_TIMEOUT, fetch(request)).await? });
        fetched.await.map_err(unexpected)?.map_err(unexpected)
    }
}

impl CommandExecute for Platform {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null());
        let output = spawn_blocking(move || command.output()).await.map_err(unexpected)??;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl Sleep for Platform {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

async fn fetch(request: Request<Bytes>) -> std::result::Result<Response<Bytes>, BoxError> {
    let connector = Connector::new(Peer { url: request.uri(), ca_file: None, http1_only: true }, CONNECT_TIMEOUT)?;
    connector.fetch(request).await
}

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(unexpected)
}

fn unexpected(error: impl std::fmt::Display) -> Error {
    Error::unexpected(error.to_string())
}
