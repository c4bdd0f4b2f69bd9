//! The deep report, queries and the access rule.

use gwhealth::{Access, ConfigFile};
use napi::bindgen_prelude::Object;
use napi::{Env, Result};
use napi_derive::napi;
use serde_json::Value;

use crate::{Chain, failure, off_loop};

#[napi(object)]
pub struct HealthOptions {
    pub db: Option<String>,
    pub config: Option<String>,
    pub gateway: Option<String>,
    pub chain: Option<Chain>,
}

/// The deep report as an HTTP answer.
#[napi(object)]
pub struct Answer {
    pub code: u16,
    pub json: String,
}

#[napi]
pub struct Health(Option<gwhealth::Health>);

#[napi]
impl Health {
    #[napi(constructor, catch_unwind)]
    pub fn new(options: HealthOptions) -> Result<Self> {
        let mut builder = gwhealth::Health::builder();
        if let Some(db) = options.db {
            builder = builder.db(db);
        }
        if let Some(chain) = options.chain {
            builder = builder.model(chain.into());
        }
        let gateway = options.gateway.map(|gateway| gateway.parse()).transpose();
        let gateway = gateway.map_err(|_| failure("gateway must be \"generic\" or \"openclaw\""))?;
        if let Some(path) = options.config {
            builder = builder.config(gateway.into_iter().fold(ConfigFile::new(path), ConfigFile::gateway));
        }
        Ok(Self(Some(builder.build())))
    }

    #[napi]
    pub fn deep<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let health = self.open()?;
        off_loop(env, move || {
            let report = health.deep();
            Ok(Answer {
                code: report.status.http_code(),
                json: serde_json::to_string(&report).map_err(failure)?,
            })
        })
    }

    /// The columns and rows, as JSON.
    #[napi]
    pub fn query<'env>(&self, env: &'env Env, sql: String, params: Vec<Value>) -> Result<Object<'env>> {
        let health = self.open()?;
        off_loop(env, move || {
            let table = health.query(&sql, &params).map_err(failure)?;
            serde_json::to_string(&(table.columns, table.rows)).map_err(failure)
        })
    }

    #[napi]
    pub fn close(&mut self) {
        self.0 = None;
    }

    fn open(&self) -> Result<gwhealth::Health> {
        self.0.clone().ok_or_else(|| failure("this Health is closed"))
    }
}

/// The access rule, for headers as Node gives them: names and values in turn, one character for each byte.
#[napi(catch_unwind)]
pub fn admits(
    peer: Option<String>,
    headers: Vec<String>,
    token: Option<String>,
    require_token: bool,
) -> bool {
    let access = token.map_or_else(Access::from_env, |token| Access::default().with_token(&token));
    let access = if require_token { access.require_token() } else { access };
    let pairs = headers.as_chunks().0.iter().filter_map(|[name, value]| {
        let value: Vec<u8> = value.chars().map(|character| character as u8).collect();
        // HTTP/2 lists its pseudo-headers too.
        match name.as_str() {
            ":authority" => Some(("host", value)),
            name => (!name.starts_with(':')).then_some((name, value)),
        }
    });
    access.admits_raw(peer.and_then(|peer| peer.parse().ok()), pairs)
}
