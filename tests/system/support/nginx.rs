//! A real nginx with the shipped config, in front of a `serve`, with a certificate from a CA of its own.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::process::Command;

use super::{Process, ROOT, Served, Store, as_user, eventually, free_port, run};

pub struct Nginx {
    _process: Process,
    files: Store,
    pub port: u16,
}

impl Nginx {
    pub fn in_front_of(served: &Served) -> Self {
        let (files, port) = (Store::new(), free_port());
        let certify = |options: &str| {
            let words =
                format!("req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 {options}");
            run(Command::new("openssl").args(words.split_whitespace()).current_dir(&files.folder), "").ok();
        };
        certify("-subj /CN=ca -keyout ca.key -out ca.pem");
        certify(
            "-subj /CN=gwhealth -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        );
        let site = fs::read_to_string(format!("{ROOT}/deploy/nginx.conf")).unwrap();
        let site =
            site.replace("listen 443", &format!("listen 127.0.0.1:{port}")).replace("/etc/gwhealth/", "");
        let site = site.replace("127.0.0.1:8787", &served.address.to_string());
        Self::start(files, port, &site, Command::new("nginx"))
    }

    /// A bare `proxy_pass`, which adds no header, run as the given user. It speaks plain HTTP.
    pub fn bare(served: &Served, uid: u32) -> Self {
        let (files, port) = (Store::new(), free_port());
        chown(files.folder.path(), Some(uid), None).unwrap();
        let site =
            format!("server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }}", served.url(""));
        let mut nginx = Command::new("nginx");
        as_user(&mut nginx, uid);
        Self::start(files, port, &site, nginx)
    }

    fn start(files: Store, port: u16, site: &str, mut nginx: Command) -> Self {
        let scratch =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|use_| format!("{use_}_temp_path .;"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {} {site} }}",
            scratch.concat()
        );
        fs::write(files.file("nginx.conf"), config).unwrap();
        nginx.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let _process =
            Process::spawn(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(files.folder.path()));
        eventually("nginx to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { _process, files, port }
    }

    pub fn ca(&self) -> PathBuf {
        self.files.file("ca.pem")
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.port)
    }

    /// The status and the body.
    pub fn curl(&self, path: &str, options: &[&str], input: &str) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-w", "%{http_code}", "--cacert"]).arg(self.ca());
        let mut body = run(curl.args(options).arg(self.url(path)), input).ok();
        (body.split_off(body.len() - 3).parse().unwrap(), body)
    }
}
