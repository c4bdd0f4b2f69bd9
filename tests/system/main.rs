//! Tests of the whole product, with real processes, files and sockets. One binary, so that it links once.

mod support;
mod timeline;

mod access;
mod deep;
mod docs;
mod events;
mod example;
mod faults;
mod fleet;
mod incidents;
mod ingest;
mod listings;
mod local_callers;
mod logging;
mod memory;
mod metrics;
mod migration;
mod notify;
mod opening;
mod otlp;
mod page;
mod probe;
mod record;
mod requests;
mod retention;
mod server;
mod snapshot;
mod sql;
mod stores;
mod warnings;
