//! A real PostgreSQL of a test's own on loopback, with SCRAM and TLS, and things to put in front of it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{fs, thread};

use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use super::{Process, Store, eventually, free_port, run};

/// Neither PostgreSQL nor PgBouncer runs as root.
const NOBODY: u32 = 65534;
const CERTIFY: &str = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256";

pub struct Postgres {
    server: Option<Process>,
    files: Store,
    pub port: u16,
}

impl Postgres {
    /// Of both the role `gw`, which owns only the schema `gwhealth`, and the superuser.
    pub const PASSWORD: &str = "hunter2-secret";

    pub fn start() -> Self {
        let mut postgres = Self { server: None, files: Store::new(), port: free_port() };
        if geteuid().is_root() {
            chown(postgres.files.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        fs::write(postgres.file("password"), Self::PASSWORD).unwrap();
        for words in [
            "initdb -D data -U postgres --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync".into(),
            format!("{CERTIFY} -subj /CN=other -keyout other.key -out other.pem"),
            format!("{CERTIFY} -subj /CN=ca -keyout ca.key -out ca.pem"),
            format!(
                "{CERTIFY} -subj /CN=postgres -keyout data/server.key -out data/server.crt -CA ca.pem -CAkey ca.key
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
            ),
        ] {
            run(&mut postgres.command(&words), "").ok();
        }
        postgres.resume();
        let password = Self::PASSWORD;
        postgres.sql(&format!(
            "CREATE ROLE gw LOGIN PASSWORD '{password}'; CREATE SCHEMA gwhealth AUTHORIZATION gw"
        ));
        postgres
    }

    pub fn resume(&mut self) {
        let settings = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c ssl=on -c fsync=off -c max_connections=130";
        let words =
            format!("postgres -D data -p {} {settings} -c shared_buffers=32MB -c timezone=UTC", self.port);
        let log = fs::File::options().create(true).append(true).open(self.file("log")).unwrap();
        self.server = Some(Process::spawn_with(self.command(&words).stderr(log)));
        eventually("PostgreSQL to start", || run(&mut self.psql(self.port), "").code == 0);
    }

    /// As in a crash: its next start replays the WAL.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::SIGQUIT);
            server.wait();
        }
    }

    /// As an old primary after a failover: it can be read, and gets nothing new.
    pub fn restart_as_standby(&mut self) {
        self.stop();
        fs::write(self.file("data/standby.signal"), "").unwrap();
        self.resume();
    }

    /// From now on `gw` needs `client.pem` with `client.key`, or `client.p12` with the password `hunter2`.
    pub fn require_client_certificate(&mut self) {
        for words in [
            &format!(
                "{CERTIFY} -subj /CN=gw -keyout client.key -out client.pem -CA ca.pem -CAkey ca.key
                 -addext basicConstraints=CA:FALSE"
            ),
            "openssl pkcs12 -export -in client.pem -inkey client.key -out client.p12 -passout pass:hunter2",
        ] {
            run(&mut self.command(words), "").ok();
        }
        self.sql("ALTER SYSTEM SET ssl_ca_file = '../ca.pem'");
        let rules = "hostssl all gw 127.0.0.1/32 cert\nhost all postgres 127.0.0.1/32 scram-sha-256\n";
        fs::write(self.file("data/pg_hba.conf"), rules).unwrap();
        self.stop();
        self.resume();
    }

    /// Runs `pg_dump` or `pg_restore` as the superuser, in the folder of [`file`](Self::file).
    #[track_caller]
    pub fn tool(&self, words: &str) -> String {
        let mut tool =
            self.command(&format!("{words} -h 127.0.0.1 -p {} -U postgres -d postgres", self.port));
        run(tool.env("PGPASSWORD", Self::PASSWORD), "").ok()
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().pid()
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    pub fn url_at(port: u16) -> String {
        format!("postgresql://gw:{}@127.0.0.1:{port}/postgres", Self::PASSWORD)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.files.file(name)
    }

    /// As the superuser, with the output of `sqlite3`.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        run(&mut self.psql(self.port), statements).ok().trim_end().into()
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.sql(query).parse().unwrap_or(0)
    }

    pub fn psql(&self, port: u16) -> Command {
        let mut psql = self
            .command(&format!("psql -XqAt -v ON_ERROR_STOP=1 -h 127.0.0.1 -p {port} -U postgres postgres"));
        psql.env("PGPASSWORD", Self::PASSWORD).env("PGSSLMODE", "disable");
        psql
    }

    /// A script that puts the schema back as it is now.
    pub fn backup(&self) -> String {
        format!("BEGIN; DROP SCHEMA gwhealth CASCADE; {} COMMIT", self.tool("pg_dump -n gwhealth"))
    }

    /// A PgBouncer in transaction mode, whose clients take turns on two connections.
    pub fn pgbouncer(&self) -> (Process, u16) {
        let (port, password) = (free_port(), Self::PASSWORD);
        fs::write(self.file("users"), format!("\"gw\" \"{password}\"\n\"postgres\" \"{password}\"\n"))
            .unwrap();
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 2\nserver_round_robin = 1\nserver_reset_query_always = 1\n",
            self.port
        );
        fs::write(self.file("pgbouncer.ini"), config).unwrap();
        let process = Process::spawn(&mut self.command("pgbouncer pgbouncer.ini"));
        eventually("PgBouncer to listen", || run(&mut self.psql(port), "").code == 0);
        (process, port)
    }

    fn command(&self, words: &str) -> Command {
        let newest = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .max();
        let path = format!("{}/bin:/usr/sbin:/usr/bin:/usr/local/bin", newest.unwrap_or_default().display());
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().env("PATH", path).current_dir(self.files.folder.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = fs::read_to_string(self.file("log")).unwrap_or_default();
            eprintln!(
                "PostgreSQL's log ends:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
        self.stop();
    }
}

/// A network between the hosts and PostgreSQL that can misbehave. It must be used without TLS.
pub struct Proxy {
    pub port: u16,
    mode: Arc<AtomicU8>,
}

impl Proxy {
    pub const PASS: u8 = 0;
    /// Cuts a connection just after PostgreSQL has stored a shipment, two times in three, so that the host cannot know.
    pub const LOSE_ANSWERS: u8 = 1;
    pub const HANG: u8 = 2;

    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), mode: Arc::default() };
        let (mode, answers) = (proxy.mode.clone(), Arc::new(AtomicU8::new(0)));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, mode, answers) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), mode.clone(), answers.clone());
                    thread::spawn(move || pass_on(from, to, &mode, &answers));
                }
            }
        });
        proxy
    }

    pub fn set(&self, mode: u8) {
        self.mode.store(mode, Ordering::SeqCst);
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.port) + "?sslmode=disable"
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, mode: &AtomicU8, answers: &AtomicU8) {
    let mut buffer = [0; 16 << 10];
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        while mode.load(Ordering::SeqCst) == Proxy::HANG {
            thread::sleep(std::time::Duration::from_millis(20));
        }
        let is_lost = mode.load(Ordering::SeqCst) == Proxy::LOSE_ANSWERS
            && buffer[..length].windows(7).any(|bytes| bytes == b"\x06stored")
            && answers.fetch_add(1, Ordering::SeqCst) % 3 != 2;
        if is_lost || to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
