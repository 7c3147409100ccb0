//! The URL of a ledger in PostgreSQL, as libpq writes it. Nothing here prints its password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tokio_postgres::config::{Host, SslMode};

use super::Tls;

/// The variable that stands in for `--ledger`, which other users could read in the list of processes.
pub const LEDGER_VARIABLE: &str = "WARMFRONT_LEDGER";

const EXPECTED: &str = "expected a URL such as \"postgres://USER:PASSWORD@HOST:5432/DATABASE\", \
                        with any special character in the password percent-encoded";

/// Where a PostgreSQL database is, and how to connect to it. It is shown as its host, port and name.
#[derive(Clone, PartialEq)]
pub struct PostgresUrl {
    pub connection: tokio_postgres::Config,
    pub tls: PostgresTls,
}

/// The URL's parameters about certificates.
#[derive(Clone, Debug, PartialEq)]
pub struct PostgresTls {
    pub check: CertificateCheck,
    /// From `sslrootcert`. Without it, the system's roots are trusted.
    pub roots: Option<PathBuf>,
    /// From `sslcert` and `sslkey`.
    pub client: Option<Tls>,
}

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateCheck {
    Nothing,
    Issuer,
    IssuerAndName,
}

impl PostgresUrl {
    /// Reads the value of `--ledger` or of its variable. A deployment's template often sets a variable to nothing.
    pub fn from_flag(value: Option<&str>) -> Result<Option<Self>, super::Error> {
        let url = value.map(str::trim).filter(|url| !url.is_empty()).map(str::parse).transpose();
        url.map_err(|message| super::Error(format!("--ledger or {LEDGER_VARIABLE}: {message}")))
    }
}

impl FromStr for PostgresUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://")).ok_or(EXPECTED)?;
        // Part of such a password would be taken for a host or a user, and those appear in errors.
        if rest.rsplit_once('@').is_some_and(|(credentials, _)| credentials.contains(['@', '/', '?'])) {
            return Err(EXPECTED.into());
        }
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let mut parameters: Vec<_> = query.split('&').filter(|parameter| !parameter.is_empty()).collect();
        let (mode, tls) = take_tls_parameters(&mut parameters)?;
        let mut connection: tokio_postgres::Config = match format!("{address}?{}", parameters.join("&")).parse() {
            Ok(connection) => connection,
            Err(error) => return Err(format!("{:#}; {EXPECTED}", anyhow::Error::from(error))),
        };
        if connection.get_hosts().is_empty() {
            return Err(format!("it names no host; {EXPECTED}"));
        }
        connection.ssl_mode(mode);
        if connection.get_application_name().is_none() {
            connection.application_name("warmfront");
        }
        Ok(Self { connection, tls })
    }
}

/// Removes the parameters that the client library leaves to us, and gives them the meanings that they have in libpq.
fn take_tls_parameters(parameters: &mut Vec<&str>) -> Result<(SslMode, PostgresTls), String> {
    let mut take = |name: &str| {
        let taken = parameters.extract_if(.., |parameter| parameter.split('=').next() == Some(name)).last()?;
        Some(percent_decode_str(taken.split_once('=')?.1).decode_utf8_lossy().into_owned())
    };
    let roots = take("sslrootcert");
    let client = match (take("sslcert"), take("sslkey")) {
        (Some(cert), Some(key)) => Some(Tls { cert: cert.into(), key: key.into() }),
        (None, None) => None,
        _ => return Err("sslcert and sslkey must be given together".into()),
    };
    let trusts_system = roots.as_deref() == Some("system");
    let default_mode = if trusts_system { "verify-full" } else { "prefer" };
    let unless_asked = if roots.is_some() { CertificateCheck::Issuer } else { CertificateCheck::Nothing };
    let (mode, mut check) = match take("sslmode").as_deref().unwrap_or(default_mode) {
        "disable" => (SslMode::Disable, CertificateCheck::Nothing),
        "allow" | "prefer" => (SslMode::Prefer, unless_asked),
        "require" => (SslMode::Require, unless_asked),
        "verify-ca" => (SslMode::Require, CertificateCheck::Issuer),
        "verify-full" => (SslMode::Require, CertificateCheck::IssuerAndName),
        _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
    };
    let roots = if trusts_system { None } else { roots.map(PathBuf::from) };
    // Anyone can get a certificate from a public authority, so there the issuer alone proves nothing.
    if check == CertificateCheck::Issuer && roots.is_none() {
        check = CertificateCheck::IssuerAndName;
    }
    Ok((mode, PostgresTls { check, roots, client }))
}

impl<'de> Deserialize<'de> for PostgresUrl {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(input)?;
        value.as_str().unwrap_or_default().parse().map_err(D::Error::custom)
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = match self.connection.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        let port = self.connection.get_ports().first().unwrap_or(&5432);
        write!(formatter, "postgres://{host}:{port}/{}", self.connection.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sslmode_says_how_much_is_checked() {
        for (query, mode, check) in [
            ("", SslMode::Prefer, CertificateCheck::Nothing),
            ("sslmode=require", SslMode::Require, CertificateCheck::Nothing),
            ("sslmode=require&sslrootcert=ca.pem", SslMode::Require, CertificateCheck::Issuer),
            ("sslmode=verify-ca", SslMode::Require, CertificateCheck::IssuerAndName),
            ("sslrootcert=system&connect_timeout=9", SslMode::Require, CertificateCheck::IssuerAndName),
        ] {
            let url: PostgresUrl = format!("postgresql://me@db/costs?{query}").parse().unwrap();
            assert_eq!((url.connection.get_ssl_mode(), url.tls.check), (mode, check), "{query}");
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown_however_it_is_written() {
        for password in ["hunter2", "hunter%402", "a@hunter2", "a/hunter2", "a?hunter2=1", "a#hunter2"] {
            for url in [format!("postgres://me:{password}@db/x"), format!("postgres://db/x?password={password}")] {
                let shown = format!("{:?}", url.parse::<PostgresUrl>());
                assert!(!shown.contains("hunter"), "{shown}");
            }
        }
    }
}
