//! A process's one connection to its fleet, which shipping, reading and notifications take turns on.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{env, mem, process};

use super::postgres::{self, Connection, Row};
use super::settings::Settings;
use super::{FleetError, Result, schema, skew};
use crate::clock::{Clock, Micros, duration, is_due};
use crate::config::{DEFAULT_GATEWAY, gateway_name};
use crate::event::name::worker_name;
use crate::store::Reader;
use crate::sync::{lock, lock_within};

/// A process that neither ships nor reads for this long gives up its connection.
const IDLE: Duration = Duration::from_secs(4);

/// A connection that fails sooner than this was cut while it was idle, which is no sign that PostgreSQL is away.
const AT_ONCE: Duration = Duration::from_secs(1);

static LINKS: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());

/// Which fleet a host belongs to. It has no `Debug`, because it holds a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Fleet {
    settings: Result<Settings>,
    /// With no name, the store stays in the fleet that it is in.
    name: Option<String>,
    host: String,
}

impl Fleet {
    /// The fleet in the PostgreSQL at `url`. The `PG*` variables fill in what the URL lacks.
    ///
    /// A malformed URL is logged by the recorder, and warned of in the deep report.
    pub fn new(url: &str) -> Self {
        let settings = Settings::parse(url, |name| env::var(name).ok());
        let hostname = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let host = env::var("GWHEALTH_HOST").ok().filter(|host| !host.is_empty()).unwrap_or_else(hostname);
        let settings = settings.and_then(|settings| postgres::check(&settings).map(|()| settings));
        Self { settings, name: gateway_name(), host: String::new() }.host(&host)
    }

    /// The fleet that `$GWHEALTH_FLEET` names, if any.
    pub fn from_env() -> Option<Self> {
        let url = env::var_os("GWHEALTH_FLEET")?;
        Some(url.to_string_lossy()).filter(|url| !url.trim().is_empty()).map(|url| Self::new(&url))
    }

    /// The gateway's name; by default `$GWHEALTH_NAME`, else the name that the store last shipped under, else `default`.
    #[must_use]
    pub fn name(self, gateway: &str) -> Self {
        Self { name: Some(gateway.into()), ..self }
    }

    /// This host's name; by default `$GWHEALTH_HOST`, else the hostname.
    #[must_use]
    pub fn host(self, host: &str) -> Self {
        // A slash parts a host from its worker.
        Self { host: worker_name(host).replace('/', "_"), ..self }
    }

    /// Whether the URL can be used.
    pub(crate) fn check(&self) -> Result<()> {
        self.settings.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Tells the mirrors of fleets apart. The password is no part of it.
    pub(super) fn identity(&self) -> String {
        let place = |keyword| self.settings.as_ref().ok().and_then(|settings| settings.get(keyword));
        format!("{:?} {:?}", ["host", "hostaddr", "port", "dbname", "user"].map(place), self.name)
    }
}

pub(super) struct Link {
    pub fleet: Fleet,
    /// The host's own store.
    pub store: PathBuf,
    /// The host's clock.
    pub clock: Clock,
    store_reader: Reader,
    /// The fleet's name as it was last read from the store.
    stored_name: Mutex<Option<String>>,
    offset: Arc<AtomicI64>,
    open: Mutex<Option<(Connection, Instant)>>,
    /// When connecting last failed, and why.
    failed_connect: Mutex<Option<(Instant, FleetError)>>,
    last_read: Mutex<Option<Instant>>,
    pid: u32,
}

impl Link {
    /// Does no I/O.
    pub(super) fn shared(fleet: &Fleet, store: &Path, clock: &Clock) -> Arc<Self> {
        // Only a thread that vanished in a fork holds it for long.
        let mut links = lock_within(&LINKS, Duration::from_millis(100));
        let is_same =
            |link: &Arc<Self>| link.pid == process::id() && link.fleet == *fleet && link.store == store;
        if let Some(link) =
            links.iter().flat_map(|links| links.iter()).filter_map(Weak::upgrade).find(is_same)
        {
            return link;
        }
        let link = Arc::new(Self {
            fleet: fleet.clone(),
            store: store.into(),
            clock: clock.clone(),
            store_reader: Reader::new(store.into()),
            stored_name: Mutex::default(),
            offset: Arc::default(),
            open: Mutex::default(),
            failed_connect: Mutex::default(),
            last_read: Mutex::default(),
            pid: process::id(),
        });
        if let Some(links) = &mut links {
            links.retain(|link| link.strong_count() > 0);
            links.push(Arc::downgrade(&link));
        }
        link
    }

    /// The name that this process was given, if it was given one.
    pub(super) fn given_name(&self) -> Option<&str> {
        self.fleet.name.as_deref()
    }

    /// The name of the fleet to read. It may have to be read from the store.
    pub(super) fn gateway(&self) -> String {
        self.fleet.name.clone().unwrap_or_else(|| {
            let mut stored = lock(&self.stored_name);
            *stored = self.store_reader.view(|view| view.fleet_name()).ok().flatten().or(stored.take());
            stored.clone().unwrap_or_else(|| DEFAULT_GATEWAY.into())
        })
    }

    pub(super) fn host(&self) -> &str {
        &self.fleet.host
    }

    /// Runs `work`, which must be safe to repeat. After an error the connection is closed, with any transaction.
    pub(super) fn with<T>(&self, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        let asked = Instant::now();
        let mut open = lock(&self.open);
        // Threads that waited for one attempt share its failure. Otherwise their waits for a hung server would add up.
        if let Some((_, error)) =
            lock(&self.failed_connect).as_ref().filter(|(at, _)| *at > asked && open.is_none())
        {
            return Err(error.clone());
        }
        loop {
            let (is_new, start) = (open.is_none(), Instant::now());
            let connection = open.take().map_or_else(|| self.connect(), |(connection, _)| Ok(connection))?;
            match work(&connection) {
                Ok(outcome) => {
                    *open = Some((connection, Instant::now()));
                    return Ok(outcome);
                }
                Err(FleetError::Unreachable(_)) if !is_new && start.elapsed() < AT_ONCE => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs work other than shipping, as [`with`](Self::with) does.
    pub(super) fn read<T>(&self, work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        *lock(&self.last_read) = Some(Instant::now());
        self.with(work)
    }

    /// Fails if a shipment would. Then the hosts' silence says nothing about the gateway.
    pub(super) fn check_writable(&self) -> Result<()> {
        let role = "SELECT pg_is_in_recovery() AS is_standby, has_table_privilege('gwhealth._shipments', 'INSERT') AS ships";
        let trial = "WITH fleet AS (UPDATE gwhealth._gateways SET head = head WHERE name = $1 RETURNING id)
                     INSERT INTO gwhealth._shipments SELECT id, -1, 0, now(), now(), $2, '', '' FROM fleet";
        // This cannot be compressed and needs a page of its own, which a full disk does not have.
        let filler: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(7000).collect();
        self.read(|connection| {
            let role = connection.query(role, &[])?.pop().ok_or(FleetError::Malformed)?;
            match (role.get("is_standby")?, role.get("ships")?) {
                (true, _) => Err(FleetError::READ_ONLY),
                (false, true) => connection.try_out(trial, &[&self.gateway(), &filler]),
                (false, false) => Ok(()),
            }
        })
    }

    /// Whether this process has a connection whether or not it ships.
    pub(super) fn is_reading(&self) -> bool {
        !is_due(*lock(&self.last_read), IDLE)
    }

    /// Closes the connection, unless it is in use.
    pub(super) fn close(&self) {
        if let Ok(mut open) = self.open.try_lock() {
            *open = None;
        }
    }

    pub(super) fn close_if_idle(&self) {
        if let Ok(mut open) = self.open.try_lock() {
            open.take_if(|(_, used)| used.elapsed() >= IDLE);
        }
    }

    /// Runs a query with a column `now`, and learns from it how the two clocks differ.
    pub(super) fn timed(&self, query: impl FnOnce() -> Result<Vec<Row>>) -> Result<Option<Row>> {
        let asked = self.clock.now();
        let row = query()?.pop();
        if let Some(row) = &row {
            let offset = skew::offset(self.offset(), asked, row.get("now")?, self.clock.now());
            self.offset.store(offset, Ordering::Relaxed);
        }
        Ok(row)
    }

    /// How far PostgreSQL's clock is ahead of the host's.
    pub(super) fn offset(&self) -> Micros {
        self.offset.load(Ordering::Relaxed)
    }

    /// PostgreSQL's clock, which all of the fleet's times are by.
    pub(super) fn fleet_clock(&self) -> Clock {
        let (clock, offset) = (self.clock.clone(), self.offset.clone());
        Clock::new(move || std::time::UNIX_EPOCH + duration(clock.now() + offset.load(Ordering::Relaxed)))
    }

    fn connect(&self) -> Result<Connection> {
        let connection = Connection::open(self.fleet.settings.as_ref().map_err(Clone::clone)?)
            .inspect_err(|error| *lock(&self.failed_connect) = Some((Instant::now(), error.clone())))?;
        schema::version(&connection).map(|_| connection)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.pid != process::id() {
            // The socket and its poller are the parent's.
            let _ = mem::ManuallyDrop::new(mem::take(&mut self.open));
        }
    }
}
