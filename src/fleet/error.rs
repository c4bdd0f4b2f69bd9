//! Why a fleet could not be reached.

use crate::store::StoreError;

/// No message holds any part of the URL. PostgreSQL's own messages name users and databases, so they are not used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FleetError {
    #[error("GWHEALTH_FLEET is set, but this build of gwhealth lacks the `fleet` feature")]
    #[cfg_attr(feature = "fleet", allow(dead_code))]
    NotBuilt,
    #[error("GWHEALTH_FLEET cannot be used: {0}")]
    Settings(String),
    #[error("PostgreSQL cannot be reached: {0}")]
    Unreachable(String),
    #[error("PostgreSQL cannot be written: {0}")]
    Unwritable(&'static str),
    #[error("PostgreSQL refused: {0}")]
    Refused(String),
    #[error("no host has shipped under this GWHEALTH_NAME yet")]
    Empty,
    #[error("the fleet has no host of this name")]
    NoSuchHost,
    #[error("choosing a host needs a fleet, and GWHEALTH_FLEET is not set")]
    NoFleet,
    #[error("the schema in PostgreSQL is from a newer, incompatible version of gwhealth; upgrade gwhealth")]
    Incompatible,
    #[error("PostgreSQL holds a row that is not as gwhealth wrote it")]
    Malformed,
    #[error("the fleet has not been read from PostgreSQL yet")]
    Pending,
    #[error("PostgreSQL has only just come back, and the hosts are still catching up")]
    CatchingUp,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl FleetError {
    pub(super) const READ_ONLY: Self = Self::Unwritable("it is read-only");

    pub(super) fn timed_out() -> Self {
        Self::Unreachable("it did not answer in time".into())
    }

    /// Whether trying again soon is likely to help.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Unwritable(_) | Self::Pending | Self::CatchingUp => true,
            Self::Store(error) => error.is_transient(),
            Self::NotBuilt
            | Self::Settings(_)
            | Self::Refused(_)
            | Self::Empty
            | Self::NoSuchHost
            | Self::NoFleet
            | Self::Incompatible
            | Self::Malformed => false,
        }
    }
}
