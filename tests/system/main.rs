//! Tests of the whole product, with real processes, files and sockets. One binary, so that it links once.

mod support;

mod access;
mod deep;
mod docs;
mod ingest;
mod metrics;
mod probe;
mod server;
