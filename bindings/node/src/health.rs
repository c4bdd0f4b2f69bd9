//! The deep report, queries and the HTTP routes.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use gwhealth::http::{Admitted, Handler, Refusal, Request, Response};
use gwhealth::{Access, Cancel, ConfigFile, ModelChain, Mute, Peer};
use napi::bindgen_prelude::Object;
use napi::{Env, Result};
use napi_derive::napi;
use serde_json::{Value, json};

use crate::config::{self, Chain};
use crate::{failure, off_loop};

#[napi(object)]
pub struct HealthOptions {
    pub db: Option<String>,
    pub config: Option<String>,
    pub gateway: Option<String>,
    pub chain: Option<Chain>,
}

#[napi]
pub struct Health(Option<(gwhealth::Health, Handler)>);

#[napi]
impl Health {
    #[napi(constructor, catch_unwind)]
    pub fn new(options: HealthOptions) -> Result<Self> {
        let mut builder = gwhealth::Health::builder();
        if let Some(db) = options.db {
            builder = builder.db(db);
        }
        if let Some(chain) = options.chain {
            builder = builder.model(ModelChain::from(chain));
        }
        if let Some((path, gateway)) = config::file(options.config, options.gateway)? {
            builder = builder.config(ConfigFile::new(path).gateway(gateway));
        }
        let health = builder.build();
        Ok(Self(Some((health.clone(), Handler::new(health)))))
    }

    /// The deep report, as JSON.
    #[napi]
    pub fn deep<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let (health, _) = self.open()?;
        off_loop(env, move || serde_json::to_string(&health.deep()).map_err(failure))
    }

    #[napi]
    pub fn respond<'env>(&self, env: &'env Env, request: &mut CheckedRequest) -> Result<Object<'env>> {
        let (_, handler) = self.open()?;
        let admitted = request.admitted.take().ok_or_else(|| failure("the request was not admitted"))?;
        let cancel = request.cancel.clone();
        off_loop(env, move || Ok(Reply::from(handler.respond(admitted, &cancel))))
    }

    /// The columns and rows, as JSON.
    #[napi]
    pub fn query<'env>(&self, env: &'env Env, sql: String, params: Vec<Value>) -> Result<Object<'env>> {
        let (health, _) = self.open()?;
        off_loop(env, move || {
            let table = health.query(&sql, &params).map_err(failure)?;
            serde_json::to_string(&(table.columns, table.rows)).map_err(failure)
        })
    }

    #[napi]
    pub fn mutes<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let (health, _) = self.open()?;
        off_loop(env, move || Ok(health.mutes().map_err(failure)?.iter().map(described).collect::<Value>()))
    }

    #[napi]
    pub fn mute<'env>(
        &self,
        env: &'env Env,
        selector: Value,
        length: Option<String>,
        note: Option<String>,
    ) -> Result<Object<'env>> {
        let ((health, _), selector) = (self.open()?, serde_json::from_value(selector).map_err(failure)?);
        let length = length.as_deref().map(humantime::parse_duration).transpose();
        let length = length.map_err(|_| failure("the length must be a time such as 30m, 2h or 7d"))?;
        off_loop(env, move || {
            Ok(described(&health.mute(selector, length, note.as_deref()).map_err(failure)?))
        })
    }

    #[napi]
    pub fn unmute<'env>(&self, env: &'env Env, selector: Value) -> Result<Object<'env>> {
        let ((health, _), selector) = (self.open()?, serde_json::from_value(selector).map_err(failure)?);
        off_loop(env, move || {
            Ok(health.unmute(&selector).map_err(failure)?.iter().map(described).collect::<Value>())
        })
    }

    #[napi]
    pub fn report_unwired(&self, message: Option<String>) -> Result<()> {
        self.open().map(|(health, _)| health.report_unwired(message.as_deref()))
    }

    #[napi]
    pub fn close(&mut self) {
        self.0 = None;
    }

    fn open(&self) -> Result<(gwhealth::Health, Handler)> {
        self.0.clone().ok_or_else(|| failure("this Health is closed"))
    }
}

/// A mute's fields, with its line for people.
fn described(mute: &Mute) -> Value {
    let mut fields = json!(mute);
    fields["text"] = mute.to_string().into();
    fields
}

/// A request as Node gives it, and who may see its answer.
#[napi(object)]
pub struct RawRequest {
    pub method: String,
    pub path: String,
    pub query: String,
    /// Names and values in turn, one character for each byte.
    pub headers: Vec<String>,
    pub remote_address: Option<String>,
    pub remote_port: Option<u16>,
    pub local_address: Option<String>,
    pub local_port: Option<u16>,
    pub token: Option<String>,
    pub require_token: bool,
    pub trust_local: bool,
}

/// A request that the access rule has judged.
#[napi]
pub struct CheckedRequest {
    admitted: Option<Admitted>,
    refusal: Option<Refusal>,
    cancel: Cancel,
}

#[napi]
impl CheckedRequest {
    #[napi(constructor, catch_unwind)]
    pub fn new(raw: RawRequest) -> Self {
        let access = raw.token.iter().fold(Access::from_env(), |access, token| access.with_token(token));
        let access = if raw.require_token { access.require_token() } else { access };
        let access = if raw.trust_local { access.trust_local() } else { access };
        let address = |ip: Option<String>, port: Option<u16>| Some(SocketAddr::new(ip?.parse().ok()?, port?));
        let peer = Peer::new(
            address(raw.remote_address, raw.remote_port),
            address(raw.local_address, raw.local_port),
        );
        let bytes = |text: &String| text.chars().map(|character| character as u8).collect::<Vec<_>>();
        let headers = raw.headers.as_chunks().0.iter().map(|[name, value]| (name, bytes(value)));
        let outcome = Request::new(&raw.method, &raw.path, &raw.query, headers, peer).admit(&access);
        Self { refusal: outcome.as_ref().err().copied(), admitted: outcome.ok(), cancel: Cancel::default() }
    }

    #[napi]
    pub fn refusal(&self) -> Option<Reply> {
        self.refusal.map(|refusal| Response::from(refusal).into())
    }

    /// Stops the work for a caller that has gone.
    #[napi]
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

#[napi(object)]
pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        let headers = response.headers().iter();
        let headers =
            headers.map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().into()));
        Self { status: response.status().as_u16(), headers: headers.collect(), body: response.into_body() }
    }
}
