//! TLS to PostgreSQL, which checks as much of the server's certificate as `sslmode` asks for.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::{CertificateCheck, PostgresTls};

/// The files are read for each connection, so that renewed certificates need no restart.
pub fn client_config(settings: &PostgresTls) -> anyhow::Result<ClientConfig> {
    let provider = Arc::new(default_provider());
    let verifier = Arc::new(Verifier::new(settings, provider.clone())?);
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match &settings.client {
        Some(client) => {
            let key = PrivateKeyDer::from_pem_file(&client.key).with_context(|| unreadable(&client.key))?;
            builder.with_client_auth_cert(read_certificates(&client.cert)?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    check: CertificateCheck,
    /// Checks the chain, and then the name. `None` where neither is asked for.
    full_check: Option<Arc<dyn ServerCertVerifier>>,
    /// The certificates in `sslrootcert`.
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn new(settings: &PostgresTls, provider: Arc<CryptoProvider>) -> anyhow::Result<Self> {
        let mut verifier = Self { provider: provider.clone(), check: settings.check, full_check: None, roots: vec![] };
        if settings.check == CertificateCheck::Nothing {
            return Ok(verifier);
        }
        if let Some(path) = &settings.roots {
            verifier.roots = read_certificates(path)?;
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(verifier.roots.clone());
            verifier.full_check = Some(WebPkiServerVerifier::builder_with_provider(store.into(), provider).build()?);
        } else {
            let platform = rustls_platform_verifier::Verifier::new(provider);
            verifier.full_check = Some(Arc::new(platform.context("cannot load the system's root certificates")?));
        }
        Ok(verifier)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(full_check) = &self.full_check else { return Ok(ServerCertVerified::assertion()) };
        match full_check.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.check == CertificateCheck::Issuer => Ok(ServerCertVerified::assertion()),
            // A self-signed certificate usually calls itself an authority, and rustls refuses that in a server. One that
            // the operator has named byte for byte identifies the server all the same.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if self.roots.contains(certificate) => {
                if self.check == CertificateCheck::IssuerAndName {
                    rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| unreadable(path))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(certificates)
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
