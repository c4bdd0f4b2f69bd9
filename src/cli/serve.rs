//! `gwhealth serve`.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;

use super::options::{ConfigOptions, TokenOptions};
use super::scope::Source;
use super::{Outcome, runtime, stop_signal};
use crate::http::Server;
use crate::notify;

/// Serve /health/deep, /metrics, the live page and the other routes
#[derive(Args)]
#[command(after_help = "Examples:
  gwhealth serve --config openclaw.json
  gwhealth serve --listen 0.0.0.0:8787 --require-token --token-file /etc/gwhealth/token")]
pub(super) struct Serve {
    #[command(flatten)]
    config: ConfigOptions,
    /// The address and port
    #[arg(long, default_value = "127.0.0.1:8787", value_name = "ADDRESS")]
    listen: String,
    /// Ask local callers for the token too, as is needed behind a tunnel
    /// [also: GWHEALTH_REQUIRE_TOKEN=1]
    #[arg(long)]
    require_token: bool,
    /// Admit every user of this host without the token [also: GWHEALTH_TRUST_LOCAL=1]
    #[arg(long, conflicts_with = "require_token")]
    trust_local: bool,
    #[command(flatten)]
    token: TokenOptions,
}

impl Serve {
    pub(super) fn run(self, db: &Source) -> Outcome {
        db.check()?;
        let notifications = self.config.notify_settings()?;
        let mut access = self.token.access()?;
        if self.trust_local {
            access = access.trust_local();
        }
        if self.require_token {
            ensure!(
                access.token().is_some(),
                "--require-token needs a token: set GWHEALTH_TOKEN or give --token-file"
            );
            access = access.require_token();
        }
        // The usual soft limit is below the number of connections that the server allows.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        let runtime = runtime()?;
        let served = runtime.block_on(async {
            let stop = stop_signal()?;
            let listener = TcpListener::bind(&self.listen)
                .await
                .with_context(|| format!("cannot listen on {}", self.listen))?;
            let address = listener.local_addr()?;
            if access.token().is_none() && !address.ip().to_canonical().is_loopback() {
                tracing::warn!("no token is set, so other hosts get only /health and /ready");
            }
            let health = self.config.health(db).build();
            let server = Server::new(health.clone(), access)?;
            // Only starts the reading, so that the first probe finds it done.
            health.wait_for_fleet(Duration::ZERO);
            let _notifier = notify::start_for(notifications, &health);
            tracing::info!(%address, "listening");
            server.serve(listener, stop).await.context("the last spans were not stored")?;
            Ok(0)
        });
        // A read that hangs must not hold up the exit.
        runtime.shutdown_background();
        served
    }
}
