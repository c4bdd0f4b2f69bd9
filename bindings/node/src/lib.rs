//! The addon behind `lib/`, which is its only caller and documents the API.
//!
//! Whatever can wait runs on a thread of its own. libuv's pool is the host's, and a process cannot exit while
//! a job runs there.

mod events;
mod health;
mod log;
mod recorder;

use std::fmt::Display;
use std::thread;

use gwhealth::{Config, Gateway, ModelChain};
use napi::bindgen_prelude::{Object, ToNapiValue};
use napi::{Env, Error, Result};
use napi_derive::napi;

/// A default model with its fallbacks.
#[napi(object)]
pub struct Chain {
    pub model_id: String,
    pub provider: Option<String>,
    pub fallbacks: Option<Vec<String>>,
}

impl From<Chain> for ModelChain {
    fn from(Chain { model_id, provider, fallbacks }: Chain) -> Self {
        let chain = Self::new(&model_id).with_fallbacks(fallbacks.unwrap_or_default());
        match provider {
            Some(provider) => chain.with_provider(&provider),
            None => chain,
        }
    }
}

/// The models that a config, given as JSON, names for an agent.
#[napi(catch_unwind)]
pub fn resolve_config(json: String, agent: Option<String>) -> Result<Chain> {
    let root = serde_json::from_str(&json).map_err(failure)?;
    // The gateway's rules also decide which providers are known, but that is not asked for here.
    let Config { chain, .. } =
        Config::resolve(&root, Gateway::OpenClaw, agent.as_deref()).map_err(failure)?;
    Ok(Chain {
        model_id: chain.model_id().into(),
        provider: chain.provider().map(Into::into),
        fallbacks: Some(chain.fallbacks().into()),
    })
}

fn failure(cause: impl Display) -> Error {
    Error::from_reason(cause.to_string())
}

/// A promise of what `work` gives on a new thread. The caller bounds how many there are.
fn off_loop<T: ToNapiValue + Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Object<'_>> {
    let (deferred, promise) = env.create_deferred()?;
    thread::Builder::new().name("gwhealth-wait".into()).spawn(move || {
        let outcome = work();
        deferred.resolve(move |_| outcome);
    })?;
    Ok(promise)
}
