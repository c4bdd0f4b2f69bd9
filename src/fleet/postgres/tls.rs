//! libpq's `sslmode`, for rustls.

use std::sync::Arc;

use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::fleet::Result;
use crate::fleet::settings::{Settings, SslMode, invalid};

/// The files are read for each connection, so renewed certificates need no restart.
pub(super) fn config(settings: &Settings) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "the other provider adds minutes to every build")]
    let provider = Arc::new(ring::default_provider());
    let verifier = Verifier {
        mode: settings.ssl_mode,
        trusted: if settings.ssl_mode >= SslMode::VerifyCa { trusted(settings)? } else { Vec::new() },
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|_| invalid("TLS is not available"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity(settings)? {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => builder
            .with_client_auth_cert(chain, key)
            .map_err(|_| invalid("the client certificate and its key do not belong together"))?,
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// The client's certificates and key, if it has any.
fn identity(settings: &Settings) -> Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
    if let Some((chain, key)) = settings.get("sslcert").zip(settings.get("sslkey")) {
        let identity = certificates(chain.as_ref()).zip(PrivateKeyDer::from_pem_file(key).ok());
        return identity
            .map(Some)
            .ok_or_else(|| invalid("sslcert and sslkey must be readable, unencrypted PEM files"));
    }
    let Some(file) = settings.get("sslidentity") else { return Ok(None) };
    let password = settings.get("sslpassword").unwrap_or_default();
    let store = std::fs::read(file)
        .ok()
        .and_then(|bytes| KeyStore::from_pkcs12(&bytes, password, Pkcs12ImportPolicy::Relaxed).ok());
    let (_, identity) = store
        .as_ref()
        .and_then(KeyStore::private_key_chain)
        .ok_or_else(|| invalid("sslidentity must be a readable PKCS #12 file that sslpassword opens"))?;
    let chain = identity.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
    Ok(Some((chain, PrivateKeyDer::Pkcs8(identity.key().as_der().to_vec().into()))))
}

fn trusted(settings: &Settings) -> Result<Vec<CertificateDer<'static>>> {
    let system = || rustls_native_certs::load_native_certs().certs;
    match settings.get("sslrootcert") {
        Some("system") => Ok(system()),
        Some(file) => {
            certificates(file.as_ref()).ok_or_else(|| invalid("sslrootcert is no readable PEM file"))
        }
        None => {
            let usual = dirs::home_dir().and_then(|home| certificates(&home.join(".postgresql/root.crt")));
            Ok(usual.unwrap_or_else(system))
        }
    }
}

fn certificates(file: &std::path::Path) -> Option<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(file).ok()?.collect::<Result<_, _>>().ok()?;
    (!found.is_empty()).then_some(found)
}

/// Why a handshake failed, without the host's name.
pub(super) fn describe(error: &Error) -> &'static str {
    use CertificateError::*;
    match error {
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate is for another host name"
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "its certificate has expired",
        Error::InvalidCertificate(_) => "its certificate is not trusted; set sslrootcert",
        _ => "the TLS handshake failed",
    }
}

#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// rustls cannot read the version 1 certificates that many servers have. Below `verify-ca` any will do.
    fn cannot_check(&self, certificate: &CertificateDer<'_>) -> bool {
        self.mode < SslMode::VerifyCa && ParsedCertificate::try_from(certificate).is_err()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // A self-signed certificate is its own root, which rustls would refuse.
        if self.mode >= SslMode::VerifyCa && !self.trusted.contains(own) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &own.try_into()?,
                &roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.mode == SslMode::VerifyFull {
            verify_server_name(&own.try_into()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.cannot_check(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.cannot_check(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
