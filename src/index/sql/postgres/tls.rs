//! TLS to PostgreSQL, with libpq's meaning for each `sslmode`.

use native_tls::{Certificate, Identity, TlsConnector};
use parking_lot::Mutex;
use postgres_native_tls::MakeTlsConnector;

use crate::config::{PostgresUrl, Verify, read_pem};
use crate::model::{Error, Result};

/// Everything that a connector is made from.
#[derive(PartialEq)]
struct Inputs {
    verify: Verify,
    authorities: Option<Vec<u8>>,
    identity: Option<IdentityPem>,
}

/// Freshet's own certificate and key.
#[derive(PartialEq)]
struct IdentityPem {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

/// OpenSSL takes a tenth of a second to make a connector, so the last is kept for as long as its files are unchanged.
static LAST: Mutex<Option<(Inputs, TlsConnector)>> = Mutex::new(None);

pub fn connector(url: &PostgresUrl) -> Result<MakeTlsConnector> {
    let authorities = url.ca.as_deref().map(read_pem).transpose()?;
    let identity = match &url.identity {
        Some((certificate, key)) => {
            Some(IdentityPem { certificate: read_pem(certificate)?, key: read_pem(key)? })
        }
        None => None,
    };
    let inputs = Inputs { verify: url.verify, authorities, identity };
    let mut last = LAST.lock();
    let connector = match last.take() {
        Some((known, connector)) if known == inputs => connector,
        _ => make(&inputs)?,
    };
    *last = Some((inputs, connector.clone()));
    Ok(MakeTlsConnector::new(connector))
}

fn make(Inputs { verify, authorities, identity }: &Inputs) -> Result<TlsConnector> {
    let unusable =
        |error| Error::usage(error, "Give sslrootcert, sslcert and sslkey PEM files, the key in PKCS #8");
    let mut builder = TlsConnector::builder();
    builder
        .danger_accept_invalid_certs(*verify == Verify::Nothing)
        .danger_accept_invalid_hostnames(*verify != Verify::AuthorityAndName)
        .disable_built_in_roots(*verify == Verify::Nothing || authorities.is_some());
    if let Some(pem) = authorities {
        for authority in Certificate::stack_from_pem(pem).map_err(unusable)? {
            builder.add_root_certificate(authority);
        }
    }
    if let Some(IdentityPem { certificate, key }) = identity {
        builder.identity(Identity::from_pkcs8(certificate, key).map_err(unusable)?);
    }
    builder.build().map_err(unusable)
}
