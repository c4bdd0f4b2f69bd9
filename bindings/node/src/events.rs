//! The functions that record. They are closures, which spares the checks that each call of a method costs.
//!
//! Converting a string costs more than recording an event. So `lib/names.js` passes each name once, and from
//! then on its index.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use gwhealth::diagnostic::{Diagnostic, ProviderError};
use gwhealth::host::Value;
use gwhealth::{Call, Decision, ErrorEvent, Recorder, Unanswered};
use napi::bindgen_prelude::{FunctionCallContext, JsObjectValue, Object, ToNapiValue};
use napi::{Env, Result};

use crate::values::{self, OwnedValue};

/// Only a host that never ends its calls gets here. The oldest is then forgotten.
const MAX_OPEN_CALLS: usize = 100_000;

/// The arguments start with the indexes of this many names, in the order of [`Events::with_names`].
const NAMES: usize = 6;

type Arguments<'a> = FunctionCallContext<'a>;

pub struct Events {
    recorder: Recorder,
    names: Vec<OwnedValue>,
    calls: BTreeMap<i64, Call>,
    last_call: i64,
}

/// An object with the functions, for one recorder.
pub fn functions(env: &Env, recorder: Recorder) -> Result<Object<'_>> {
    let events = Events { recorder, names: Vec::new(), calls: BTreeMap::new(), last_call: 0 };
    let mut table = Table { env, object: Object::new(env)?, events: Rc::new(RefCell::new(events)) };
    table.add("setName", Events::set_name)?;
    table.add("decision", Events::decision)?;
    table.add("error", Events::error)?;
    table.add("unanswered", Events::unanswered)?;
    table.add("start", Events::start)?;
    table.add("token", |events, arguments| {
        events.calls.get(&arguments.get(0)?).into_iter().for_each(Call::token);
        Ok(())
    })?;
    table.add("answered", |events, arguments| events.end(arguments, Call::answered))?;
    table.add("failed", |events, arguments| {
        let diagnostic = diagnostic(arguments, 1)?;
        events.end(arguments, |call| call.failed(diagnostic))
    })?;
    table.add("cancel", |events, arguments| events.end(arguments, Call::cancel))?;
    table.add("abandon", |events, arguments| events.end(arguments, drop))?;
    Ok(table.object)
}

struct Table<'env> {
    env: &'env Env,
    object: Object<'env>,
    events: Rc<RefCell<Events>>,
}

impl Table<'_> {
    fn add<T: ToNapiValue>(
        &mut self,
        name: &str,
        run: impl Fn(&mut Events, &Arguments<'_>) -> Result<T> + 'static,
    ) -> Result<()> {
        let events = self.events.clone();
        let function = self.env.create_function_from_closure::<(), _, _>(name, move |arguments| {
            run(&mut events.borrow_mut(), &arguments)
        })?;
        self.object.set_named_property(name, function)
    }
}

impl Events {
    /// Takes an index and a value. An index is the next one, or else starts the list over from there.
    fn set_name(&mut self, arguments: &Arguments<'_>) -> Result<()> {
        self.names.truncate(arguments.get::<u32>(0)? as usize);
        self.names.push(value(arguments, 1)?);
        Ok(())
    }

    /// Takes the names, the timestamp, the duration and the first token. Gives what was wrong with the timestamp.
    fn decision(&mut self, arguments: &Arguments<'_>) -> Result<Option<String>> {
        let (timestamp, flaw) = timestamp(arguments)?;
        let (duration, first_token) = (millis(arguments, NAMES + 1)?, millis(arguments, NAMES + 2)?);
        self.with_names(arguments, |names| {
            self.recorder.record_decision(Decision { timestamp, duration, first_token, ..names });
        })?;
        Ok(flaw)
    }

    /// Takes the names, the timestamp, the duration, the evidence and whether to log it.
    fn error(&mut self, arguments: &Arguments<'_>) -> Result<Option<String>> {
        let (timestamp, flaw) = timestamp(arguments)?;
        let (duration, diagnostic) = (millis(arguments, NAMES + 1)?, diagnostic(arguments, NAMES + 2)?);
        self.with_names(arguments, |Decision { model_id, provider, route, deployment, .. }| {
            let model_id = Some(model_id);
            let error = ErrorEvent {
                model_id,
                provider,
                diagnostic,
                timestamp,
                route,
                deployment,
                duration,
                ..ErrorEvent::default()
            };
            self.recorder.record_error(error);
        })?;
        Ok(flaw)
    }

    /// Takes the names, of which the reason is the request's own, and the timestamp.
    fn unanswered(&mut self, arguments: &Arguments<'_>) -> Result<Option<String>> {
        let (timestamp, flaw) = timestamp(arguments)?;
        self.with_names(arguments, |Decision { route, requested_model_id, fallback_reason, .. }| {
            let reason = fallback_reason.map_or(Value::Missing, Value::Text).unanswered_reason();
            self.recorder.record_unanswered(Unanswered {
                route,
                requested_model_id,
                reason,
                timestamp,
                ..Unanswered::default()
            });
        })?;
        Ok(flaw)
    }

    /// Takes the names, and gives the call's number.
    fn start(&mut self, arguments: &Arguments<'_>) -> Result<i64> {
        let call = self.with_names(arguments, |names| self.recorder.call(names))?;
        if self.calls.len() >= MAX_OPEN_CALLS
            && let Some((_, oldest)) = self.calls.pop_first()
        {
            oldest.cancel();
        }
        self.last_call += 1;
        self.calls.insert(self.last_call, call);
        Ok(self.last_call)
    }

    /// Takes a call's number. A call that has ended is left alone.
    fn end(&mut self, arguments: &Arguments<'_>, end: impl FnMut(Call)) -> Result<()> {
        self.calls.remove(&arguments.get(0)?).into_iter().for_each(end);
        Ok(())
    }

    fn with_names<T>(&self, arguments: &Arguments<'_>, then: impl FnOnce(Decision<'_>) -> T) -> Result<T> {
        let name = |position| -> Result<Value<'_>> {
            let index = arguments.get::<u32>(position)? as usize;
            Ok(self.names.get(index).map_or(Value::Other, OwnedValue::get))
        };
        let (reason, route, deployment): (Option<Cow<'_, str>>, _, _) =
            (name(3)?.reason(), name(4)?.name_or_number(), name(5)?.name_or_number());
        Ok(then(Decision {
            provider: name(1)?.name(),
            requested_model_id: name(2)?.name(),
            fallback_reason: reason.as_deref(),
            route: route.as_deref(),
            deployment: deployment.as_deref(),
            ..Decision::new(name(0)?.name().unwrap_or_default())
        }))
    }
}

fn value(arguments: &Arguments<'_>, position: usize) -> Result<OwnedValue> {
    if position < arguments.length() {
        OwnedValue::new(arguments.get(position)?)
    } else {
        Ok(OwnedValue::MISSING)
    }
}

fn millis(arguments: &Arguments<'_>, position: usize) -> Result<Option<Duration>> {
    Ok(value(arguments, position)?.get().millis())
}

/// A bad timestamp counts as now, and comes with what is wrong.
fn timestamp(arguments: &Arguments<'_>) -> Result<(Option<SystemTime>, Option<String>)> {
    Ok(value(arguments, NAMES)?.get().timestamp().map_or_else(|flaw| (None, Some(flaw)), |at| (at, None)))
}

/// Takes the evidence as a line, and then whether to log its diagnostic.
fn diagnostic(arguments: &Arguments<'_>, position: usize) -> Result<Diagnostic> {
    let diagnostic = values::diagnostic(&arguments.get::<String>(position)?)?;
    if arguments.get(position + 1)? {
        ProviderError::new("", diagnostic);
    }
    Ok(diagnostic)
}
