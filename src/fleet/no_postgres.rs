//! Stands in for the driver in a build without the `fleet` feature, so that `GWHEALTH_FLEET` is warned of.

use super::settings::Settings;
use super::{FleetError, Result};

pub(super) enum Connection {}

pub(super) enum Row {}

pub(super) trait Param {}

impl<T> Param for T {}

pub(super) fn check(_: &Settings) -> Result<()> {
    Err(FleetError::NotBuilt)
}

impl Connection {
    pub(super) fn open(_: &Settings) -> Result<Self> {
        Err(FleetError::NotBuilt)
    }

    pub(super) fn run_slow(&self, _: &str, _: std::time::Duration) -> Result<()> {
        match *self {}
    }

    pub(super) fn try_out(&self, _: &str, _: &[&dyn Param]) -> Result<()> {
        match *self {}
    }

    pub(super) fn snapshot<T>(&self, _: impl FnOnce() -> Result<T>) -> Result<T> {
        match *self {}
    }

    pub(super) fn query_often(&self, _: &str, _: &[&dyn Param]) -> Result<Vec<Row>> {
        match *self {}
    }

    pub(super) fn query(&self, _: &str, _: &[&dyn Param]) -> Result<Vec<Row>> {
        match *self {}
    }
}

impl Row {
    pub(super) fn optional<T>(&self, _: &str) -> Result<Option<T>> {
        match *self {}
    }

    pub(super) fn get<T>(&self, _: &str) -> Result<T> {
        match *self {}
    }
}
