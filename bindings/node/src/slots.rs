//! An event's values, from the array of numbers that `lib/slots.js` fills.

use std::time::SystemTime;

use gwhealth::Decision;
use gwhealth::host::{Field, Value};
use napi::Result;
use napi::bindgen_prelude::{Float64ArraySlice, FunctionCallContext};
use napi_derive::napi;

use crate::failure;
use crate::values::OwnedValue;

/// The slots that come before those of the core's fields, in the order of `KEYS`.
#[derive(Clone, Copy)]
pub enum Slot {
    ModelId,
    Provider,
    RequestedModelId,
    FallbackReason,
    Route,
    Deployment,
    Reason,
    Timestamp,
}

const KEYS: [&str; Slot::Timestamp as usize + 1] = [
    "modelId",
    "provider",
    "requestedModelId",
    "fallbackReason",
    "route",
    "deployment",
    "reason",
    "timestamp",
];

/// The key of each slot.
#[napi]
pub fn slot_keys() -> Vec<&'static str> {
    KEYS.into_iter().chain(Field::ALL.iter().map(|field| field.key())).collect()
}

pub struct Slots<'a> {
    numbers: [f64; KEYS.len() + Field::ALL.len()],
    /// What -1, -2 and so on stand for.
    values: &'a [OwnedValue],
}

impl<'a> Slots<'a> {
    /// Reads the first argument.
    pub fn new(arguments: &FunctionCallContext<'_>, values: &'a [OwnedValue]) -> Result<Self> {
        let numbers = arguments.get::<Float64ArraySlice<'_>>(0)?;
        Ok(Self { numbers: numbers[..].try_into().map_err(failure)?, values })
    }

    pub fn get(&self, slot: Slot) -> Value<'a> {
        self.at(slot as usize)
    }

    /// The fields that the event has.
    pub fn fields(&self) -> impl Iterator<Item = (Field, Value<'a>)> {
        let values = (KEYS.len()..).map(|place| self.at(place));
        Field::ALL.iter().copied().zip(values).filter(|(_, value)| !matches!(value, Value::Missing))
    }

    /// A bad timestamp counts as now, and comes with what is wrong.
    pub fn timestamp(&self) -> (Option<SystemTime>, Option<String>) {
        match self.get(Slot::Timestamp).timestamp() {
            Ok(timestamp) => (timestamp, None),
            Err(flaw) => (None, Some(format!("an event was taken without its timestamp: {flaw}"))),
        }
    }

    pub fn with_names<T>(&self, then: impl FnOnce(Decision<'_>) -> T) -> T {
        let reason = self.get(Slot::FallbackReason).reason();
        let [route, deployment] = [Slot::Route, Slot::Deployment].map(|slot| self.get(slot).name_or_number());
        then(Decision {
            provider: self.get(Slot::Provider).name(),
            requested_model_id: self.get(Slot::RequestedModelId).name(),
            fallback_reason: reason.as_deref(),
            route: route.as_deref(),
            deployment: deployment.as_deref(),
            ..Decision::new(self.get(Slot::ModelId).name().unwrap_or_default())
        })
    }

    fn at(&self, place: usize) -> Value<'a> {
        match self.numbers[place] {
            number @ 0.0.. => Value::Number(number),
            index => self.values.get((-1.0 - index) as usize).map_or(Value::Other, OwnedValue::get),
        }
    }
}
