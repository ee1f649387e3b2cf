//! TLS to PostgreSQL, with libpq's meaning for each `sslmode`.

use native_tls::{Certificate, Identity, TlsConnector};
use postgres_native_tls::MakeTlsConnector;

use crate::config::{PostgresUrl, Verify, read_pem};
use crate::model::{Error, Result};

pub fn connector(url: &PostgresUrl) -> Result<MakeTlsConnector> {
    let unusable =
        |error| Error::usage(error, "Give sslrootcert, sslcert and sslkey PEM files, the key in PKCS #8");
    let mut builder = TlsConnector::builder();
    builder
        .danger_accept_invalid_certs(url.verify == Verify::Nothing)
        .danger_accept_invalid_hostnames(url.verify != Verify::AuthorityAndName)
        .disable_built_in_roots(url.verify == Verify::Nothing || url.ca.is_some());
    if let Some(path) = &url.ca {
        for authority in Certificate::stack_from_pem(&read_pem(path)?).map_err(unusable)? {
            builder.add_root_certificate(authority);
        }
    }
    if let Some((certificate, key)) = &url.identity {
        builder.identity(Identity::from_pkcs8(&read_pem(certificate)?, &read_pem(key)?).map_err(unusable)?);
    }
    builder.build().map(MakeTlsConnector::new).map_err(unusable)
}
