//! What went wrong with PostgreSQL, in words that name the next step.

use std::{error::Error, fmt::Display, io};

use meshjoin_proto::{identity::Text, ledger::LedgerError};
use rustls::AlertDescription;
use tokio_postgres::error::{DbError, SqlState};

use super::LedgerUrl;

#[derive(Debug)]
pub(super) struct Fault {
    pub text: String,
    /// A server that says no, as against one that is away and is waited for.
    pub is_refusal: bool,
}

impl Fault {
    pub fn away(text: impl Display) -> Self {
        Self { text: Text::new(text).to_string(), is_refusal: false }
    }

    pub fn refusal(text: impl Display) -> Self {
        Self { is_refusal: true, ..Self::away(text) }
    }

    pub fn silent() -> Self {
        Self::away("it does not answer; check that PostgreSQL runs")
    }

    pub(crate) fn pooled() -> Self {
        Self::refusal(
            "a pooler there shares server connections between transactions; use session mode (pool_mode = session in PgBouncer), or connect directly",
        )
    }

    pub fn at(self, url: &LedgerUrl) -> LedgerError {
        let text = format!("{url}: {}", self.text);
        if self.is_refusal { LedgerError::Refused(text) } else { LedgerError::Unavailable(text) }
    }

    fn of_server(error: &DbError) -> Self {
        let (code, cause) = (error.code(), error.message());
        // PgBouncer has one code for all that it refuses.
        let is_poolers = *code == SqlState::PROTOCOL_VIOLATION
            && ["authentication failed", "no such "].iter().any(|it| cause.contains(it));
        if *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION {
            Self::refusal(format!(
                "{cause}; check the user, sslmode and sslcert in ledger_url against the server's pg_hba.conf"
            ))
        } else if is_poolers
            || [SqlState::INVALID_PASSWORD, SqlState::INVALID_CATALOG_NAME].contains(code)
        {
            Self::refusal(format!("{cause}; check the user, password and database in ledger_url"))
        } else if *code == SqlState::INSUFFICIENT_PRIVILEGE {
            Self::refusal(format!(
                "{cause}; have an administrator grant that to the user in ledger_url"
            ))
        } else {
            Self::away(format!("{cause}; if this lasts, see PostgreSQL's log"))
        }
    }

    fn of_tls(error: &rustls::Error) -> Self {
        use AlertDescription::*;
        Self::refusal(match error {
            // From this crate's verifier.
            rustls::Error::General(objection) => objection.clone(),
            rustls::Error::AlertReceived(
                alert @ (UnknownCA
                | BadCertificate
                | CertificateExpired
                | CertificateRevoked
                | CertificateRequired
                | CertificateUnknown
                | UnsupportedCertificate),
            ) => format!(
                "the server refused this client's certificate ({alert:?}); check sslcert in ledger_url against its ssl_ca_file"
            ),
            other => format!("TLS failed: {other}; check the server's ssl settings and its log"),
        })
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let io = error.source().and_then(|it| it.downcast_ref::<io::Error>());
        let cause = error.source().map_or(error.to_string(), |it| format!("{error}: {it}"));
        // The library tells its own kinds of error apart only in words.
        let is_about = |words| io.is_none() && cause.contains(words);
        if let Some(refusal) = error.as_db_error() {
            Self::of_server(refusal)
        } else if let Some(tls) = io.and_then(|it| it.get_ref()?.downcast_ref()) {
            Self::of_tls(tls)
        } else if is_about("TLS") {
            Self::refusal(format!(
                "{cause}; turn on ssl there, or on a network that you trust set sslmode=disable"
            ))
        } else if is_about("password missing") {
            Self::refusal(
                "the server wants a password; put it in ledger_url, or in a line of its passfile that matches this host, port, database and user",
            )
        } else if is_about("authentication error") {
            Self::refusal(format!("{cause}; check ledger_url against the server's pg_hba.conf"))
        } else {
            Self::away(format!("{cause}; check that PostgreSQL runs"))
        }
    }
}
