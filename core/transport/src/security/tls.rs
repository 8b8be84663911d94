//! A context's TLS configuration: version 1.3 alone, with no resumption and no early data.

use super::ephemeral;
use super::files::{self, unusable};
use super::trust::{Authorities, ClientCheck, ServerCheck};
use plait_base::settings::Values;
use plait_base::{Error, Result, error};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

pub struct Tls {
    /// `None` if this side has no way to judge whom it reaches.
    client: Option<Arc<ClientConfig>>,
    /// `None` if this side has nothing to show.
    server: Option<Arc<ServerConfig>>,
    pub is_mutual: bool,
}

impl Tls {
    pub(super) fn new(values: &Values, has_secret: bool) -> Result<Self> {
        // The fastest comes first.
        let cipher_suites = vec![
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ];
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, as the docs say")]
        let ring = rustls::crypto::ring::default_provider();
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring });
        let authorities = values.tls_ca.as_deref().map(Authorities::read).transpose()?;
        let given = values.tls_cert.as_deref().map(|cert| {
            own_certificate(cert, values.tls_key.as_deref().unwrap_or(cert), &provider)
        });
        let given = given.transpose()?;
        let shown = match &given {
            None if has_secret => {
                let (certificate, key) = ephemeral::certificate()?;
                let key = CertifiedKey::from_der(vec![certificate], key, &provider);
                Some(Arc::new(key.map_err(failed)?.into()))
            }
            given => given.clone(),
        };

        let name = values.tls_server_name.as_deref().map(server_name).transpose()?;
        let server = shown.map(|shown| {
            let builder = ServerConfig::builder_with_provider(provider.clone());
            let builder = builder.with_protocol_versions(&[&TLS13]).map_err(failed)?;
            let builder = match authorities.clone().filter(|_| values.tls_mutual) {
                Some(them) => builder.with_client_cert_verifier(ClientCheck::new(
                    them,
                    name.clone(),
                    &provider,
                )?),
                None => builder.with_no_client_auth(),
            };
            let mut config = builder.with_cert_resolver(shown);
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok(Arc::new(config))
        });

        let client = (has_secret || authorities.is_some()).then(|| {
            let algorithms = provider.signature_verification_algorithms;
            let check = Arc::new(ServerCheck { authorities, name, algorithms });
            let builder = ClientConfig::builder_with_provider(provider.clone());
            let builder = builder.with_protocol_versions(&[&TLS13]).map_err(failed)?;
            let builder = builder.dangerous().with_custom_certificate_verifier(check);
            let mut config = match given {
                Some(given) => builder.with_client_cert_resolver(given),
                None => builder.with_no_client_auth(),
            };
            config.resumption = Resumption::disabled();
            Ok(Arc::new(config))
        });
        let (client, server) = (client.transpose()?, server.transpose()?);
        Ok(Self { client, server, is_mutual: values.tls_mutual })
    }

    /// Begins a session as the side that dials.
    pub fn dial(&self) -> Result<Connection> {
        let config = self.client.clone().ok_or_else(|| {
            error!(
                AccessDenied,
                "the dialling side cannot check its peer's certificate: set tls_ca or a secret"
            )
        })?;
        // An address is not sent in the clear, as a host name would be. The check has its own name.
        let unsent = ServerName::from(Ipv4Addr::UNSPECIFIED);
        ClientConnection::new(config, unsent).map(Connection::from).map_err(failed)
    }

    /// Begins a session as the side that accepts.
    pub fn accept(&self) -> Result<Connection> {
        ServerConnection::new(self.server()?.clone()).map(Connection::from).map_err(failed)
    }

    /// Fails if this side can only dial.
    pub fn can_accept(&self) -> Result<()> {
        self.server().map(drop)
    }

    fn server(&self) -> Result<&Arc<ServerConfig>> {
        self.server.as_ref().ok_or_else(|| {
            error!(AccessDenied, "the accepting side has no certificate: set tls_cert or a secret")
        })
    }
}

fn own_certificate(
    cert: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>> {
    let chain = files::certificates("tls_cert", cert)?;
    let signer =
        provider.key_provider.load_private_key(files::private_key(key)?).map_err(|_| {
            unusable("tls_key", key, "it is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
    let certified = CertifiedKey::new(chain, signer);
    match certified.keys_match() {
        Ok(()) => Ok(Arc::new(certified.into())),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err(unusable("tls_key", key, format_args!("it is not the key of {cert:?}")))
        }
        Err(cause) => {
            let why = format!("it is not a valid X.509 certificate of version 3 ({cause})");
            Err(unusable("tls_cert", cert, why))
        }
    }
}

fn server_name(name: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned()).map_err(|_| {
        error!(InvalidInput, "tls_server_name is {name:?}, which is no host name or IP address")
    })
}

fn failed(cause: rustls::Error) -> Error {
    error!(System, "cannot set up TLS: {cause}")
}
