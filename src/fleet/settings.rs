//! A PostgreSQL URL and the `PG*` variables, reduced to libpq's keywords.
//!
//! The driver's own parser refuses Prisma's options, which LiteLLM's `DATABASE_URL` has, and reads no variables.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::{FleetError, Result};

/// The keywords that are used, each with the variable that stands in when the URL lacks it.
const KEYWORDS: [(&str, &str); 15] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// Prisma's client certificate, as a PKCS #12 file, and its password.
const IDENTITY: [&str; 2] = ["sslidentity", "sslpassword"];
/// TLS options that protect nothing.
const HARMLESS: [&str; 3] = ["sslcompression", "sslsni", "sslcertmode"];
/// Whichever is asked for, a server that can be written comes first.
const SESSION_KINDS: [&str; 6] = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];

/// The modes are ordered from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum SslMode {
    Disable,
    #[strum(serialize = "prefer", serialize = "allow")]
    Prefer,
    #[strum(serialize = "require", serialize = "no-verify")]
    Require,
    VerifyCa,
    VerifyFull,
}

/// Settings have no `Debug`, so that they cannot end up in a log.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Settings {
    values: BTreeMap<String, String>,
    pub ssl_mode: SslMode,
}

impl Settings {
    pub(super) fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut values = split_url(url.trim())?;
        // To Prisma, `sslcert` is the certificate that the server's must be signed with.
        if !values.contains_key("sslkey")
            && variable("PGSSLKEY").is_none()
            && let Some(root) = values.remove("sslcert")
        {
            values.entry("sslrootcert".into()).or_insert(root);
        }
        let is_strict = values.remove("sslaccept").is_some_and(|accept| accept == "strict");
        if values.remove("ssl").is_some_and(|ssl| !matches!(&*ssl, "false" | "0" | "disable")) {
            values.entry("sslmode".into()).or_insert("require".into());
        }
        if values.get("target_session_attrs").is_some_and(|kind| !SESSION_KINDS.contains(&&**kind)) {
            return Err(invalid(&format!("target_session_attrs is one of {}", SESSION_KINDS.join(", "))));
        }
        let is_used =
            |key: &str| IDENTITY.contains(&key) || KEYWORDS.iter().any(|(keyword, _)| *keyword == key);
        // Other options tune another client. One about TLS may be a protection that the operator counts on.
        if values.keys().any(|key| key.starts_with("ssl") && !is_used(key) && !HARMLESS.contains(&&**key)) {
            return Err(invalid(
                "its only TLS options are ssl, sslmode, sslrootcert, sslcert, sslkey, sslidentity, sslpassword and sslaccept",
            ));
        }
        values.retain(|key, _| is_used(key));
        for (keyword, name) in KEYWORDS {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                values.entry(keyword.into()).or_insert(value);
            }
        }
        if values.get("port").is_some_and(|ports| !ports.split(',').all(is_port)) {
            return Err(invalid("its port is not a number; write a / in the password as %2F"));
        }
        if !values.contains_key("host") && !values.contains_key("hostaddr") {
            return Err(invalid("it names no host, and PGHOST is not set"));
        }
        let asked = values.remove("sslmode").map_or(Ok(SslMode::Prefer), |mode| mode.parse());
        let ssl_mode = match (asked, values.get("sslrootcert").map(String::as_str)) {
            (Err(_), _) => {
                return Err(invalid("sslmode is disable, allow, prefer, require, verify-ca or verify-full"));
            }
            (Ok(SslMode::Disable), _) => SslMode::Disable,
            (_, root) if is_strict || root == Some("system") => SslMode::VerifyFull,
            (Ok(SslMode::Require), Some(_)) => SslMode::VerifyCa,
            (Ok(mode), _) => mode,
        };
        Ok(Self { values, ssl_mode })
    }

    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str)
    }

    /// What the driver takes as it is, in libpq's `key='value'` form.
    pub(super) fn for_driver(&self) -> String {
        let is_ours = |key: &str| {
            IDENTITY.contains(&key) || matches!(key, "passfile" | "sslrootcert" | "sslcert" | "sslkey")
        };
        let quoted = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
        let values = self.values.iter().filter(|(key, _)| !is_ours(key));
        values.map(|(key, value)| format!("{key}='{}' ", quoted(value))).collect()
    }

    /// The password of the first line of a password file that matches.
    pub(super) fn password_in(&self, file: &str) -> Option<String> {
        let (host, user) = (self.get("host"), self.get("user"));
        let wanted = [host, self.get("port").or(Some("5432")), self.get("dbname").or(user), user];
        file.lines().find_map(|line| {
            // NUL and SOH stand in for the two escapes while the line is split.
            let line = line.replace("\\\\", "\0").replace("\\:", "\x01");
            let mut fields = line.split(':').map(|field| field.replace('\0', "\\").replace('\x01', ":"));
            let mut matches =
                |value| fields.next().is_some_and(|field| field == "*" || Some(&*field) == value);
            if wanted.into_iter().all(&mut matches) { fields.next() } else { None }
        })
    }
}

pub(super) fn invalid(cause: &str) -> FleetError {
    FleetError::Settings(cause.into())
}

fn is_port(text: &str) -> bool {
    text.is_empty() || text.parse::<u16>().is_ok()
}

/// `postgresql://user:password@host:port,host:port/dbname?key=value`, where every part is optional.
fn split_url(url: &str) -> Result<BTreeMap<String, String>> {
    // SQLAlchemy adds its driver to the scheme, as in `postgresql+asyncpg`.
    let parts =
        url.split_once("://").filter(|(scheme, _)| matches!(split(scheme, '+').0, "postgresql" | "postgres"));
    let (_, rest) = parts.ok_or_else(|| invalid("it must start with postgresql://"))?;
    let authority = rest.split('/').next().unwrap_or(rest);
    let (credentials, rest) = authority.rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let (user, password) = split(credentials, ':');
    let (rest, query) = split(rest, '?');
    let (servers, dbname) = split(rest, '/');
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| match server.strip_prefix('[').and_then(|server| server.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => split(server, ':'),
        })
        .unzip();
    let (host, port) = (hosts.join(","), ports.join(","));
    let parts =
        [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)];
    let options = query.split('&').map(|option| split(option, '='));
    let decoded =
        parts.into_iter().chain(options).filter(|(_, value)| !value.is_empty()).map(|(key, value)| {
            let value = percent_decode_str(value).decode_utf8().map_err(|_| invalid("it is not UTF-8"))?;
            Ok((key.to_owned(), value.into_owned()))
        });
    decoded.collect()
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::parse(url, |name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn a_url_comes_before_the_variables_and_other_clients_options_are_dropped() {
        let variables = [("PGHOST", "other"), ("PGPORT", "6432"), ("PGPASSWORD", "it's")];
        for (url, expected) in [
            ("postgresql://", r"host='other' password='it\'s' port='6432' "),
            (
                "postgres://u:p%2F@w?d@db/litellm?schema=public&connection_limit=10&pgbouncer=true",
                "dbname='litellm' host='db' password='p/@w?d' port='6432' user='u' ",
            ),
            ("postgresql://u:p@[::1]:1,b:2", "host='::1,b' password='p' port='1,2' user='u' "),
            ("postgresql+asyncpg://:p@x:1?target_session_attrs=primary", "host='x' password='p' port='1' "),
            ("postgresql://:p@x:1/?host=/run/db", "host='/run/db' password='p' port='1' "),
        ] {
            assert_eq!(parse(url, &variables).unwrap().for_driver(), expected);
        }
    }

    #[test]
    fn tls_is_never_weaker_than_was_asked_for() {
        for (query, expected) in [
            ("", SslMode::Prefer),
            ("sslmode=require", SslMode::Require),
            ("sslmode=require&sslrootcert=ca.pem", SslMode::VerifyCa),
            ("sslmode=require&sslcert=ca.pem&sslaccept=strict", SslMode::VerifyFull),
            ("ssl=true", SslMode::Require),
            ("ssl=true&sslmode=verify-full", SslMode::VerifyFull),
            ("ssl=false&sslcompression=0", SslMode::Prefer),
            ("sslrootcert=system", SslMode::VerifyFull),
        ] {
            assert_eq!(
                parse(&format!("postgresql://db?{query}"), &[]).unwrap().ssl_mode,
                expected,
                "{query}"
            );
        }
        assert_eq!(
            parse("postgresql://db", &[("PGSSLMODE", "verify-ca")]).unwrap().ssl_mode,
            SslMode::VerifyCa
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in [
            "mysql://u:hunter2@db",
            "postgresql://u:hunter2/x@db",
            "postgresql://u:hunter2@",
            "postgresql://db?sslmode=hunter2",
            "postgresql://db?sslhunter2=1",
        ] {
            assert!(!parse(url, &[]).err().expect(url).to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_password_file_is_matched_as_libpq_does() {
        let settings = parse("postgresql://u@db/d", &[]).unwrap();
        let file = "db:1:*:*:wrong\n*:5432:d:u:a\\:b\\\\\n*:*:*:*:late";
        assert_eq!(settings.password_in(file).as_deref(), Some("a:b\\"));
    }
}
