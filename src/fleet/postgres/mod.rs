//! One blocking connection to PostgreSQL, with a deadline on everything.
//!
//! The server always gives up on a statement before the client does. Otherwise a host would connect again while
//! its last statement still waits.
//!
//! A pooler such as PgBouncer lends its sessions to others. Behind one, statements are unnamed, and each runs in a
//! transaction that carries its own limits. In a session of its own, the connection sets the limits once and
//! prepares its frequent statements, which saves PostgreSQL a third of its work.

mod tls;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;
use std::{fs, io};

use tokio::runtime::{Handle, Runtime};
use tokio::task::JoinHandle;
use tokio_postgres::config::{SslMode as DriverSslMode, TargetSessionAttrs};
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{Client, Config, Error, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::{Settings, SslMode, invalid};
use super::{FleetError, Result, TIMEOUT};

/// Each address of each host gets this long, so that a dead one leaves time for the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(50);
/// The wait for a lock is short, because shipping, reading and notifying take turns on one connection.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How much sooner than the client the server gives up.
const HEAD_START: Duration = Duration::from_secs(2);
/// The SQL counts on this level, whatever the database's default is.
const WRITING: &str = "READ COMMITTED";
/// A reader works on the rows of one query before it sends the next.
const SNAPSHOT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The statements of a reader differ for each host that it has looked at.
const MAX_PREPARED: usize = 32;

pub(super) struct Connection {
    // This field comes first, so that it is dropped before the runtime.
    client: Client,
    runtime: Background,
    is_utf8: bool,
    has_own_session: bool,
    prepared: RefCell<HashMap<String, Statement>>,
    is_in_snapshot: Cell<bool>,
}

/// A runtime whose end does not wait for a name lookup that hangs.
struct Background {
    runtime: Option<Runtime>,
    socket: Option<JoinHandle<Result<(), Error>>>,
}

pub(super) struct Row(tokio_postgres::Row);

/// A value whose type in PostgreSQL is known without asking the server, which would take a named statement.
pub(super) trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

macro_rules! params {
    ($($rust:ty => $postgres:ident),*) => {$(
        impl Param for $rust {
            fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
                (self, Type::$postgres)
            }
        }
    )*};
}

params!(bool => BOOL, i64 => INT8, &str => TEXT, String => TEXT, Vec<u8> => BYTEA);
params!(Option<String> => TEXT, Option<Vec<u8>> => BYTEA, Option<Vec<String>> => TEXT_ARRAY);
params!(Vec<i64> => INT8_ARRAY, Vec<String> => TEXT_ARRAY, Vec<Vec<u8>> => BYTEA_ARRAY);

/// Whether the driver can use these settings.
pub(super) fn check(settings: &Settings) -> Result<()> {
    config(settings).map(drop)
}

fn config(settings: &Settings) -> Result<Config> {
    // The driver's message names the keyword, and not its value.
    let mut config: Config = settings.for_driver().parse().map_err(|error: Error| invalid(&cause(&error)))?;
    config.connect_timeout(CONNECT_TIMEOUT).ssl_mode(match settings.ssl_mode {
        SslMode::Disable => DriverSslMode::Disable,
        // As in libpq, a Unix socket needs no TLS.
        _ if settings.get("host").is_some_and(|host| host.starts_with('/') && !host.contains(',')) => {
            DriverSslMode::Disable
        }
        SslMode::Prefer => DriverSslMode::Prefer,
        _ => DriverSslMode::Require,
    });
    // The connection takes its real name in `find_session`.
    config.application_name(format!("gwhealth-{:x}", super::random_id()));
    if let (None, Some(addresses)) = (settings.get("host"), settings.get("hostaddr")) {
        addresses.split(',').for_each(|address| _ = config.host(address));
    }
    Ok(config)
}

impl Connection {
    pub(super) fn open(settings: &Settings) -> Result<Self> {
        let mut config = config(settings)?;
        if config.get_password().is_none()
            && let Some(file) =
                settings.get("passfile").map(Into::into).or(dirs::home_dir().map(|home| home.join(".pgpass")))
            && let Some(password) = fs::read_to_string(file).ok().and_then(|file| settings.password_in(&file))
        {
            config.password(password);
        }
        // Among several servers, one that can be written comes first. A reader can make do with another.
        if config.get_hosts().len() > 1
            && let Ok(writable) =
                Self::connect(config.clone().target_session_attrs(TargetSessionAttrs::ReadWrite), settings)
        {
            return Ok(writable);
        }
        Self::connect(&config, settings)
    }

    fn connect(config: &Config, settings: &Settings) -> Result<Self> {
        let tls = MakeRustlsConnect::new(tls::config(settings)?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| unreachable(error.kind()))?;
        let mut runtime = Background { runtime: Some(runtime), socket: None };
        let (client, socket) = runtime.wait(within(TIMEOUT, config.connect(tls)))?;
        let is_utf8 = socket.parameter("server_encoding").is_none_or(|encoding| encoding == "UTF8");
        runtime.socket = runtime.runtime.as_ref().map(|runtime| runtime.spawn(socket));
        let mut connection = Self {
            client,
            runtime,
            is_utf8,
            has_own_session: false,
            prepared: RefCell::default(),
            is_in_snapshot: Cell::new(false),
        };
        connection.find_session(config, settings).map(|()| connection)
    }

    /// A session that began under this connection's random name is its own. A pooler renames the one that it lends.
    fn find_session(&mut self, config: &Config, settings: &Settings) -> Result<()> {
        // Setting it to null gives back the name that the session began with.
        let query = "SELECT set_config('application_name', NULL, true) AS first_name, set_config('application_name', $1, false)";
        let row = self.query(query, &[&settings.get("application_name").unwrap_or("gwhealth")])?.pop();
        let first_name: String = row.ok_or(FleetError::Malformed)?.get("first_name")?;
        self.has_own_session = config.get_application_name() == Some(&first_name);
        if self.has_own_session {
            let limits = self.limits("SESSION", TIMEOUT, SNAPSHOT_IDLE_TIMEOUT);
            self.run(&format!("SET default_transaction_isolation = '{WRITING}'; {limits}"))?;
        }
        Ok(())
    }

    /// Runs one statement, and commits it unless it is part of a [`snapshot`](Self::snapshot).
    pub(super) fn query(&self, statement: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        if self.has_own_session || self.is_in_snapshot.get() {
            return self.runtime.wait(within(TIMEOUT, self.send(statement, params)));
        }
        self.transaction(TIMEOUT, statement, params, "COMMIT")
    }

    /// Runs a statement as [`query`](Self::query) does, and keeps it prepared if it can.
    pub(super) fn query_often(&self, text: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        if !self.has_own_session {
            return self.query(text, params);
        }
        let (values, types): (Vec<_>, Vec<_>) = params.iter().map(|param| param.typed()).unzip();
        let mut prepared = self.prepared.borrow_mut();
        if !prepared.contains_key(text) {
            if prepared.len() >= MAX_PREPARED {
                prepared.clear();
            }
            let statement = self.runtime.wait(within(TIMEOUT, self.client.prepare_typed(text, &types)))?;
            prepared.insert(text.into(), statement);
        }
        let rows = self.runtime.wait(within(TIMEOUT, self.client.query(&prepared[text], &values)))?;
        Ok(rows.into_iter().map(Row).collect())
    }

    /// Commits a statement that may take longer than usual.
    pub(super) fn run_slow(&self, statement: &str, timeout: Duration) -> Result<()> {
        self.transaction(timeout, statement, &[], "COMMIT").map(drop)
    }

    /// Finds out whether a statement would work, and changes nothing.
    pub(super) fn try_out(&self, statement: &str, params: &[&dyn Param]) -> Result<()> {
        self.transaction(TIMEOUT, statement, params, "ROLLBACK").map(drop)
    }

    /// All queries of `read` see one state of the database. After an error the connection must be closed.
    pub(super) fn snapshot<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let limits = if self.has_own_session {
            String::new()
        } else {
            self.limits("LOCAL", TIMEOUT, SNAPSHOT_IDLE_TIMEOUT)
        };
        self.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {limits}"))?;
        self.is_in_snapshot.set(true);
        let outcome = read()?;
        self.is_in_snapshot.set(false);
        self.run("COMMIT").map(|()| outcome)
    }

    /// Sends a whole transaction at once, so that PostgreSQL holds no lock while it waits for this host.
    fn transaction(
        &self,
        timeout: Duration,
        statement: &str,
        params: &[&dyn Param],
        end: &str,
    ) -> Result<Vec<Row>> {
        let begin =
            format!("BEGIN ISOLATION LEVEL {WRITING}; {}", self.limits("LOCAL", timeout, LOCK_TIMEOUT));
        // The server's limit starts only once the transaction has left PgBouncer's queue.
        let ((), rows, ()) = self.runtime.wait(async {
            tokio::try_join!(
                biased;
                within(TIMEOUT, self.client.batch_execute(&begin)),
                within(TIMEOUT + timeout, self.send(statement, params)),
                within(TIMEOUT + timeout, self.client.batch_execute(end)),
            )
        })?;
        Ok(rows)
    }

    /// The statements that set the server's limits, where `scope` is `LOCAL` or `SESSION`.
    fn limits(&self, scope: &str, timeout: Duration, idle_timeout: Duration) -> String {
        let [statement, lock, idle] =
            [timeout - HEAD_START, LOCK_TIMEOUT, idle_timeout].map(|limit| limit.as_millis());
        // Other encodings lack most characters, so names are stored as their UTF-8 bytes.
        let encoding =
            if self.is_utf8 { String::new() } else { format!("SET {scope} client_encoding = SQL_ASCII") };
        format!(
            "SET {scope} statement_timeout = {statement}; SET {scope} lock_timeout = {lock}; SET {scope} jit = off;
             SET {scope} idle_in_transaction_session_timeout = {idle}; {encoding}"
        )
    }

    fn run(&self, statements: &str) -> Result<()> {
        self.runtime.wait(within(TIMEOUT, self.client.batch_execute(statements)))
    }

    async fn send(&self, statement: &str, params: &[&dyn Param]) -> Result<Vec<Row>, Error> {
        let params: Vec<_> = params.iter().map(|param| param.typed()).collect();
        Ok(self.client.query_typed(statement, &params).await?.into_iter().map(Row).collect())
    }
}

impl Row {
    pub(super) fn get<T: FromSqlOwned>(&self, column: &str) -> Result<T> {
        self.0.try_get(column).map_err(|_| FleetError::Malformed)
    }

    /// Reads a column that may be null, or that an older schema lacks. Readers never migrate.
    pub(super) fn optional<T: FromSqlOwned>(&self, column: &str) -> Result<Option<T>> {
        if self.0.columns().iter().any(|known| known.name() == column) { self.get(column) } else { Ok(None) }
    }
}

impl Background {
    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.as_ref().ok_or_else(FleetError::timed_out)?.block_on(work)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            // With its client gone, the task says goodbye, which keeps PostgreSQL's log clean.
            if let Some(socket) = self.socket.take().filter(|_| Handle::try_current().is_err()) {
                let _ = runtime.block_on(async { tokio::time::timeout(GOODBYE_TIMEOUT, socket).await });
            }
            runtime.shutdown_background();
        }
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
    let outcome = tokio::time::timeout(timeout, work).await.map_err(|_| FleetError::timed_out())?;
    outcome.map_err(|error| describe(&error))
}

fn unreachable(cause: impl ToString) -> FleetError {
    FleetError::Unreachable(cause.to_string())
}

fn cause(error: &Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

fn describe(error: &Error) -> FleetError {
    let refused = |cause: &str| FleetError::Refused(cause.into());
    if let Some(state) = error.as_db_error() {
        return match state.code().code() {
            "28P01" => refused("the user or the password is wrong"),
            // PgBouncer gives most of its errors one code.
            "08P01" if state.message().contains("authentication failed") => {
                refused("the user or the password is wrong")
            }
            "28000" => refused("this user may not connect from here, or not without TLS"),
            "3D000" => refused("the database does not exist"),
            "3F000" | "42P01" => FleetError::Empty,
            "42501" => {
                refused("permission denied; the role must own the schema gwhealth, or be able to create it")
            }
            "42703" => refused("the schema is of an older release; it is upgraded once a newer host ships"),
            // A prepared statement's columns have changed, so the connection has to be made again.
            "0A000" if state.routine() == Some("RevalidateCachedQuery") => {
                unreachable("its schema has just changed")
            }
            "25006" => FleetError::READ_ONLY,
            "53100" => FleetError::Unwritable("its disk is full"),
            "55P03" => unreachable("another session holds a lock that gwhealth needs"),
            "57014" => FleetError::timed_out(),
            "53300" => unreachable("it has too many connections"),
            "57P01" | "57P02" | "57P03" => unreachable("it is starting or shutting down"),
            code if matches!(code.get(..2), Some("08" | "25" | "40" | "53" | "55" | "57" | "58")) => {
                unreachable(format!("SQLSTATE {code}"))
            }
            code => FleetError::Refused(format!("SQLSTATE {code}; its log has the details")),
        };
    }
    match error.source().and_then(|source| source.downcast_ref::<io::Error>()) {
        Some(io) => match io.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(handshake) => {
                FleetError::Settings(format!("PostgreSQL is not used, as {}", tls::describe(handshake)))
            }
            None => unreachable(io),
        },
        None if error.is_closed() => unreachable(error),
        // The driver's own words, such as "password missing" or "server does not support TLS".
        None => FleetError::Refused(cause(error)),
    }
}
