//! Why notifications do not get through, in a form that fits in one number and so cannot hold a URL.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clock::{Micros, SECOND};
use crate::store::file::byte_lock::ByteRange;
use crate::store::file::lock_file::{LockFile, NOTIFY_FAULTS};

/// Why a message did not reach a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DeliveryError {
    Malformed,
    NotBuilt,
    UnknownHost,
    Connection,
    Tls,
    Timeout,
    Callback,
    Proxy,
    Status(u16),
}

impl DeliveryError {
    /// Each of these is packed as its index, which is below every HTTP status.
    const PLAIN: [Self; 8] = [
        Self::Malformed,
        Self::NotBuilt,
        Self::UnknownHost,
        Self::Connection,
        Self::Tls,
        Self::Timeout,
        Self::Callback,
        Self::Proxy,
    ];
}

impl fmt::Display for DeliveryError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Malformed => "a worker's notification settings are malformed, as its log explains",
            Self::NotBuilt => "GWHEALTH_NOTIFY is set for a worker that was built without the notify feature",
            Self::UnknownHost => "the target's host name cannot be resolved",
            Self::Connection => "the connection to the target failed",
            Self::Tls => "the target's certificate or TLS setup was not accepted",
            Self::Timeout => "the target did not answer in time",
            Self::Callback => "the gateway's own channel did not take the message",
            Self::Proxy => "the proxy refused, or its variable does not hold an HTTP or SOCKS address",
            Self::Status(status @ 300..400) => {
                return write!(formatter, "the target answered {status}, and redirects are not followed");
            }
            Self::Status(status) => return write!(formatter, "the target answered {status}"),
        })
    }
}

/// What `notify_failing` warns of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NotifyFault {
    pub since: Micros,
    pub error: DeliveryError,
}

impl NotifyFault {
    const ERRORS: i64 = 1 << 10;

    /// The byte of the lock file that signals this fault. Its offset is the packed fault, so that readers learn
    /// the cause and the time even when nothing can be written.
    pub(super) fn byte(self) -> ByteRange {
        ByteRange(NOTIFY_FAULTS.0 + self.pack(), 1)
    }

    /// The fault that some notifier of this store signals, if any does.
    pub(in crate::store) fn signalled(lock: &LockFile) -> Option<Self> {
        let packed = NOTIFY_FAULTS.find_held(lock.file())? - NOTIFY_FAULTS.0;
        // A lock on the whole file, as a backup program may take, starts earlier.
        (packed >= 0).then(|| Self::unpack(packed))
    }

    /// Keeps the time to the second. The number is below 2^48.
    pub(crate) fn pack(self) -> i64 {
        let error = match self.error {
            DeliveryError::Status(status) => status.into(),
            plain => DeliveryError::PLAIN.iter().position(|error| *error == plain).unwrap_or(0),
        };
        (self.since / SECOND * Self::ERRORS + error as i64).clamp(0, (1 << 48) - 1)
    }

    pub(crate) fn unpack(packed: i64) -> Self {
        let number = packed.rem_euclid(Self::ERRORS) as u16;
        let error = DeliveryError::PLAIN.get(usize::from(number)).copied();
        let since = (packed / Self::ERRORS).saturating_mul(SECOND);
        Self { since, error: error.unwrap_or(DeliveryError::Status(number)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_survives_packing() {
        for error in DeliveryError::PLAIN.into_iter().chain((100..1000).map(DeliveryError::Status)) {
            let fault = NotifyFault { since: 1_776_834_180 * SECOND, error };
            assert_eq!(NotifyFault::unpack(fault.pack()), fault);
        }
    }
}
