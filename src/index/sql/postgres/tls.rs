//! TLS to PostgreSQL, with libpq's meaning for each `sslmode`.

use native_tls::{Certificate, Identity, TlsConnector};
use parking_lot::Mutex;
use postgres_native_tls::MakeTlsConnector;

use crate::config::{PostgresUrl, Verify, read_pem};
use crate::model::{Error, Result};

/// What a connector is made from: the checks, the authorities, and Freshet's own certificate and key.
type Makings = (Verify, Option<Vec<u8>>, Option<(Vec<u8>, Vec<u8>)>);

/// OpenSSL takes a tenth of a second to make one, so the last is kept for as long as its files are unchanged.
static LAST: Mutex<Option<(Makings, TlsConnector)>> = Mutex::new(None);

pub fn connector(url: &PostgresUrl) -> Result<MakeTlsConnector> {
    let identity =
        url.identity.as_ref().map(|(certificate, key)| Ok((read_pem(certificate)?, read_pem(key)?)));
    let makings = (url.verify, url.ca.as_deref().map(read_pem).transpose()?, identity.transpose()?);
    let mut last = LAST.lock();
    let connector = match last.take().filter(|(known, _)| *known == makings) {
        Some((_, connector)) => connector,
        None => make(&makings)?,
    };
    Ok(MakeTlsConnector::new(last.insert((makings, connector)).1.clone()))
}

fn make((verify, ca, identity): &Makings) -> Result<TlsConnector> {
    let unusable =
        |error| Error::usage(error, "Give sslrootcert, sslcert and sslkey PEM files, the key in PKCS #8");
    let mut builder = TlsConnector::builder();
    builder
        .danger_accept_invalid_certs(*verify == Verify::Nothing)
        .danger_accept_invalid_hostnames(*verify != Verify::AuthorityAndName)
        .disable_built_in_roots(*verify == Verify::Nothing || ca.is_some());
    if let Some(ca) = ca {
        for authority in Certificate::stack_from_pem(ca).map_err(unusable)? {
            builder.add_root_certificate(authority);
        }
    }
    if let Some((certificate, key)) = identity {
        builder.identity(Identity::from_pkcs8(certificate, key).map_err(unusable)?);
    }
    builder.build().map_err(unusable)
}
