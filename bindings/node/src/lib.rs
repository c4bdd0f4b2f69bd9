//! The addon behind `lib/`, which is its only caller and documents the API.
//!
//! Whatever can wait runs on a thread of its own. libuv's pool is the host's, and a process cannot exit while
//! a job runs there.

mod config;
mod events;
mod health;
mod log;
mod notify;
mod recorder;
mod slots;
mod values;

use std::fmt::Display;
use std::thread;

use napi::bindgen_prelude::{Object, ToNapiValue};
use napi::{Env, Error, Result};
use napi_derive::napi;

/// Runs the `gwhealth` command, and returns its exit code.
#[napi(catch_unwind)]
pub fn run_command(arguments: Vec<String>) -> u8 {
    gwhealth::cli::run(["gwhealth".into()].into_iter().chain(arguments))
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
