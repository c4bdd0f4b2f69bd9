//! The provider diagnostic, through the library's public API.

mod classify;
mod limits;
#[cfg(feature = "log-filter")]
mod privacy;
mod request;
mod scanner;
#[cfg(feature = "body")]
mod sockets;
